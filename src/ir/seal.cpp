// What a node derives from its operands: its bounds and its id.
#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "support/arithmetic.h"

namespace treadle::ir {
namespace {

// Past this, a bound means "unknown". It leaves room to add two bounds.
constexpr int64_t kHuge = int64_t{1} << 61;

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, -kHuge, kHuge)); }

bool is_natural(const Bounds& b) { return b.low >= 0 && b.high <= INT32_MAX; }

int64_t all_bits_up_to(int64_t value) { return (int64_t{1} << std::bit_width(static_cast<uint64_t>(value))) - 1; }

Bounds product_bounds(const Bounds& a, const Bounds& b) {
  const auto [low, high] = std::minmax({saturate(__int128{a.low} * b.low), saturate(__int128{a.low} * b.high),
                                        saturate(__int128{a.high} * b.low), saturate(__int128{a.high} * b.high)});
  return {low, high};
}

Bounds quotient_bounds(const Bounds& a, const Bounds& b) {
  const int64_t least = std::max<int64_t>(b.low, 1);
  return {a.low == -kHuge ? -kHuge : std::min(floor_div(a.low, least), floor_div(a.low, b.high)),
          a.high == kHuge ? kHuge : std::max(floor_div(a.high, least), floor_div(a.high, b.high))};
}

Bounds bit_bounds(Op op, const Bounds& a, const Bounds& b) {
  if (op == Op::kAnd) {
    if (!is_natural(a) && !is_natural(b)) return {};
    return {0, std::min(is_natural(a) ? a.high : kHuge, is_natural(b) ? b.high : kHuge)};
  }
  if (op == Op::kOr || op == Op::kXor) {
    return is_natural(a) && is_natural(b) ? Bounds{0, all_bits_up_to(std::max(a.high, b.high))} : Bounds{};
  }
  if (b.low < 0 || b.high > 31) return {};
  if (op == Op::kShiftLeft) {
    return is_natural(a) && (a.high << b.high) <= INT32_MAX ? Bounds{a.low << b.low, a.high << b.high} : Bounds{};
  }
  if (is_natural(a)) return {a.low >> b.high, a.high >> b.low};
  return b.low > 0 ? Bounds{0, int64_t{UINT32_MAX} >> b.low} : Bounds{};
}

Bounds derive_bounds(const Node& node) {
  if (node.op == Op::kConstant && node.type != Type::kF32) return {node.integer, node.integer};
  if (node.type == Type::kBool) return {0, 1};
  if (node.type == Type::kF32) return {};
  if (node.op == Op::kVariable) return node.bounds;
  if (node.op == Op::kLoad) return bounds_of(node.stored);
  const Bounds a = node.args.front()->bounds;
  const Bounds b = node.args.back()->bounds;
  switch (node.op) {
    case Op::kAdd: return {saturate(a.low + b.low), saturate(a.high + b.high)};
    case Op::kMul: return product_bounds(a, b);
    case Op::kDiv: return quotient_bounds(a, b);
    case Op::kMod: return {0, a.low >= 0 ? std::min(a.high, b.high - 1) : b.high - 1};
    case Op::kMin: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMax: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kSelect: return {std::min(node.args[1]->bounds.low, b.low), std::max(node.args[1]->bounds.high, b.high)};
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
    case Op::kShiftLeft:
    case Op::kShiftRight: return bit_bounds(node.op, a, b);
    case Op::kSignExtend: return {-(int64_t{1} << (node.integer - 1)), (int64_t{1} << (node.integer - 1)) - 1};
    default: return {};
  }
}

uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31U);
}

void absorb(ExprId& id, uint64_t value) {
  id.low = scramble(id.low + 0x9E3779B97F4A7C15ULL + value);
  id.high = scramble((id.high ^ std::rotl(value, 29)) + id.low);
}

ExprId derive_id(const Node& node) {
  ExprId id;
  absorb(id, static_cast<uint64_t>(node.op) | static_cast<uint64_t>(node.type) << 8U |
                 static_cast<uint64_t>(node.stored) << 16U | static_cast<uint64_t>(node.reducer) << 24U |
                 uint64_t{std::bit_cast<uint32_t>(node.real)} << 32U);
  absorb(id, node.integer);
  absorb(id, node.width + (node.name.size() << 32U));
  for (size_t at = 0; at < node.name.size(); at += 8) {
    uint64_t word = 0;
    for (const char c : std::string_view(node.name).substr(at, 8)) word = word << 8U | static_cast<uint8_t>(c);
    absorb(id, word);
  }
  if (node.op == Op::kVariable) {
    absorb(id, node.bounds.low);
    absorb(id, node.bounds.high);
  }
  for (const Expr& arg : node.args) {
    absorb(id, arg->id.low);
    absorb(id, arg->id.high);
  }
  return id;
}

}  // namespace

Expr seal(Node node) {
  node.bounds = derive_bounds(node);
  node.id = derive_id(node);
  return Expr(std::make_shared<const Node>(std::move(node)));
}

Expr seal(Op op, Type type, std::vector<Expr> args) { return seal({.op = op, .type = type, .args = std::move(args)}); }

}  // namespace treadle::ir
