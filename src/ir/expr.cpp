#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/evaluate.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace treadle::ir {
namespace {

Expr constant(Type type, Scalar value) {
  return seal({.op = Op::kConstant, .type = type, .integer = value.integer, .real = value.real});
}

void require(bool holds, const Node& node, std::string_view what) {
  if (holds) return;
  std::vector<std::string_view> types;
  for (const Expr& arg : node.args) types.push_back(name_of(arg->type));
  fail("an operation on (", join(types), ") needs ", what);
}

// Lets `x * 2` mean `x * 2.0f`.
void match_constants(std::span<Expr> args) {
  if (std::ranges::none_of(args, [](const Expr& arg) { return arg->type == Type::kF32; })) return;
  for (Expr& arg : args) {
    if (arg->op == Op::kConstant && arg->type == Type::kI32) arg = static_cast<float>(arg->integer);
  }
}

Type result_type(Node& node) {
  std::span<Expr> args = node.args;
  const auto all = [&](Type type) { return std::ranges::all_of(args, [&](auto& arg) { return arg->type == type; }); };
  const auto from = [&](Type operands, Type result) {
    require(all(operands), node, cat(name_of(operands), " operands"));
    return result;
  };
  const auto common = [&] {
    match_constants(args);
    require(all(args[0]->type), node, "operands of one type");
    return args[0]->type;
  };
  switch (node.op) {
    case Op::kConstant:
    case Op::kVariable: return node.type;
    case Op::kLoad: return from(Type::kI32, widened(node.stored));
    case Op::kSelect:
      require(args[0]->type == Type::kBool, node, "a bool condition");
      args = args.subspan(1);
      return common();
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kDiv:
    case Op::kMin:
    case Op::kMax:
    case Op::kLaneReduce: require(common() != Type::kBool, node, "numbers"); return args[0]->type;
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor: require(common() != Type::kF32, node, "bools or integers"); return args[0]->type;
    case Op::kLess:
    case Op::kLessEqual:
    case Op::kEqual: require(common() != Type::kBool, node, "numbers"); return Type::kBool;
    case Op::kNot: return from(Type::kBool, Type::kBool);
    case Op::kMod:
    case Op::kShiftLeft:
    case Op::kShiftRight:
    case Op::kSignExtend:
    case Op::kPackBytes:
    case Op::kHalvesFma:
    case Op::kDot: return from(Type::kI32, Type::kI32);
    case Op::kMatrix: return args.back()->type;
    case Op::kTile: return Type::kTile;
    case Op::kToFloat:
    case Op::kHalfToFloat: return from(Type::kI32, Type::kF32);
    case Op::kToInt:
    case Op::kFloatsToHalves: return from(Type::kF32, Type::kI32);
    case Op::kBitcast: return args[0]->type == Type::kF32 ? Type::kI32 : from(Type::kI32, Type::kF32);
    default: match_constants(args); return from(Type::kF32, Type::kF32);
  }
}

}  // namespace

int bits_of(Type type) {
  constexpr std::array kBits = {1, 32, 32, 16, 16, 8, 8, 4, 2, 1, 32};
  return kBits[static_cast<size_t>(type)];
}

std::string_view name_of(Type type) {
  constexpr std::array kNames = {"bool", "i32", "f32", "f16", "bf16", "i8", "u8", "u4", "u2", "u1", "tile"};
  return kNames[static_cast<size_t>(type)];
}

Type widened(Type stored) {
  if (stored == Type::kTile) return stored;
  return stored == Type::kF32 || stored == Type::kF16 || stored == Type::kBF16 ? Type::kF32 : Type::kI32;
}

Bounds bounds_of(Type stored) {
  if (stored == Type::kI8) return {-128, 127};
  if (stored == Type::kI32 || widened(stored) != Type::kI32) return {};
  return {0, (int64_t{1} << bits_of(stored)) - 1};
}

Expr::Expr(int64_t value) : Expr(constant(Type::kI32, {.integer = value})) {}
Expr::Expr(float value) : Expr(constant(Type::kF32, {.real = value})) {}

Expr make(Node node) {
  node.type = result_type(node);
  const bool is_named =
      node.op == Op::kVariable || node.op == Op::kLoad || node.op == Op::kMatrix || node.op == Op::kTile;
  if (node.op == Op::kConstant || is_named) return seal(std::move(node));
  const bool divides = (node.op == Op::kDiv || node.op == Op::kMod) && node.type == Type::kI32;
  if (divides && node.args[1]->bounds.high <= 0) fail("an integer is divided by a number that is not positive");
  if (node.op != Op::kLaneReduce && std::ranges::all_of(node.args, [](auto& a) { return a->op == Op::kConstant; })) {
    std::vector<Scalar> values;
    for (const Expr& arg : node.args) values.push_back({arg->integer, arg->real});
    return constant(node.type, evaluate(node, values));
  }
  if (Expr simpler = simplify(node)) return simpler;
  return seal(std::move(node));
}

Expr make(Op op, std::vector<Expr> args, int64_t integer) {
  return make(Node{.op = op, .integer = integer, .args = std::move(args)});
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  Node node = *expr;
  node.args = std::move(args);
  return make(std::move(node));
}

Expr boolean(bool value) { return constant(Type::kBool, {.integer = value ? 1 : 0}); }

Expr variable(std::string name, Bounds bounds) {
  return seal({.op = Op::kVariable, .name = std::move(name), .bounds = bounds});
}

Expr load(std::string buffer, Type stored, std::vector<Expr> indices) {
  return make({.op = Op::kLoad, .stored = stored, .name = std::move(buffer), .args = std::move(indices)});
}

bool same(const Expr& a, const Expr& b) { return a->id == b->id; }

std::optional<int64_t> as_integer(const Expr& expr) {
  if (expr->op != Op::kConstant || expr->type != Type::kI32) return {};
  return expr->integer;
}

bool is_true(const Expr& expr) { return expr->op == Op::kConstant && expr->type == Type::kBool && expr->integer != 0; }
bool is_false(const Expr& expr) { return expr->op == Op::kConstant && expr->type == Type::kBool && expr->integer == 0; }

Expr operator+(const Expr& a, const Expr& b) { return make(Op::kAdd, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return make(Op::kSub, {a, b}); }
Expr operator-(const Expr& a) { return a * -1; }
Expr operator*(const Expr& a, const Expr& b) { return make(Op::kMul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return make(Op::kDiv, {a, b}); }
Expr operator%(const Expr& a, const Expr& b) { return make(Op::kMod, {a, b}); }
Expr operator<(const Expr& a, const Expr& b) { return make(Op::kLess, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return make(Op::kLessEqual, {a, b}); }
Expr operator&(const Expr& a, const Expr& b) { return make(Op::kAnd, {a, b}); }
Expr operator|(const Expr& a, const Expr& b) { return make(Op::kOr, {a, b}); }
Expr operator^(const Expr& a, const Expr& b) { return make(Op::kXor, {a, b}); }
Expr operator<<(const Expr& a, const Expr& b) { return make(Op::kShiftLeft, {a, b}); }
Expr operator>>(const Expr& a, const Expr& b) { return make(Op::kShiftRight, {a, b}); }
Expr equal(const Expr& a, const Expr& b) { return make(Op::kEqual, {a, b}); }
Expr negate(const Expr& condition) { return make(Op::kNot, {condition}); }
Expr min(const Expr& a, const Expr& b) { return make(Op::kMin, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return make(Op::kMax, {a, b}); }
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return make(Op::kSelect, {condition, then, otherwise});
}
Expr ceil_div(const Expr& a, int64_t b) { return (a + (b - 1)) / b; }
Expr to_float(const Expr& a) { return a->type == Type::kF32 ? a : make(Op::kToFloat, {a}); }
Expr to_int(const Expr& a) { return make(Op::kToInt, {a}); }
Expr bitcast(const Expr& a) { return make(Op::kBitcast, {a}); }
Expr abs(const Expr& a) { return make(Op::kAbs, {a}); }
Expr round(const Expr& a) { return make(Op::kRound, {a}); }
Expr sqrt(const Expr& a) { return make(Op::kSqrt, {a}); }
Expr exp(const Expr& a) { return make(Op::kExp, {a}); }
Expr sin(const Expr& a) { return make(Op::kSin, {a}); }
Expr cos(const Expr& a) { return make(Op::kCos, {a}); }
Expr pow(const Expr& a, const Expr& b) { return make(Op::kPow, {a, b}); }
Expr fma(const Expr& a, const Expr& b, const Expr& c) { return make(Op::kFma, {a, b, c}); }

Expr combine(Reducer reducer, const Expr& a, const Expr& b) {
  switch (reducer) {
    case Reducer::kSum: return a + b;
    case Reducer::kMax: return max(a, b);
    case Reducer::kMin: return min(a, b);
    case Reducer::kNone: break;
  }
  return b;
}

Expr identity_of(Reducer reducer, Type type) {
  const bool real = widened(type) == Type::kF32;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reducer == Reducer::kMax) return real ? Expr(-kInfinity) : Expr(INT32_MIN);
  if (reducer == Reducer::kMin) return real ? Expr(kInfinity) : Expr(INT32_MAX);
  return real ? Expr(0.0F) : Expr(0);
}

}  // namespace treadle::ir
