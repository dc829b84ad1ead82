// The one expression language. Expressions are immutable, compare by content, and carry integer bounds.
//
// Values are only ever bool, i32 or f32. Narrower types exist in memory alone: a load widens and a store narrows.
// Every function that builds an expression simplifies it, so there is no separate simplify step.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::ir {

// kTile is a whole operand of an opaque matrix instruction. Only per-lane kernels have it.
enum class Type : uint8_t { kBool, kI32, kF32, kF16, kBF16, kI8, kU8, kU4, kU2, kU1, kTile };

int bits_of(Type type);
std::string_view name_of(Type type);
// The type of the value that loading `stored` gives: kI32 or kF32.
Type widened(Type stored);

// Both ends are included.
struct Bounds {
  int64_t low = INT32_MIN;
  int64_t high = INT32_MAX;
};
Bounds bounds_of(Type stored);

enum class Op : uint8_t {
  kConstant,  // `integer` (i32 and bool) or `real`
  kVariable,  // `name`
  kLoad,      // name[args...], of type `stored`; see Node::width
  kAdd,       // i32 arithmetic wraps
  kSub,       // f32 only
  kMul,
  kDiv,  // for i32, rounds down; the divisor is positive
  kMod,  // i32 only; the divisor is positive and the result is not negative
  kMin,  // the result is unspecified if an operand is NaN
  kMax,
  kLess,
  kLessEqual,
  kEqual,
  kAnd,  // of bools, or bit by bit of i32s
  kOr,
  kXor,
  kNot,     // bool only
  kSelect,  // args[0] ? args[1] : args[2]; both sides may be evaluated
  kShiftLeft,
  kShiftRight,      // fills with zeros
  kSignExtend,      // the low `integer` bits of args[0], as a signed number
  kToFloat,         // from i32
  kToInt,           // from f32, towards zero
  kBitcast,         // between i32 and f32
  kHalfToFloat,     // the f16 in the low (`integer` = 0) or high (1) half of args[0]
  kFloatsToHalves,  // args[0] and args[1] as f16, in the low and high half; rounds to nearest
  kAbs,             // f32 only, as are all down to kFma
  kRound,           // to nearest, ties to even
  kSqrt,
  kExp,
  kSin,
  kCos,
  kPow,
  kFma,  // args[0] * args[1] + args[2]. Must not be reassociated with its neighbours.
  // The low bytes of four i32s as one word, args[0] lowest.
  kPackBytes,
  // The sum over pairs of words (args[2i], args[2i + 1]) of their four byte products. The first word's bytes are
  // unsigned and at most `integer`; the second's are signed and at least -127.
  kDot,
  // args[0], combined by `reducer` over the `width` threads whose ids differ from this one's only in the digit
  // (id / `integer`) % `width`. They lie in one subgroup, all take part, and all get the result.
  kLaneReduce,
  // args[0] * args[1] + args[2], on words that each hold two f16s; rounds once.
  kHalvesFma,
  // Register `integer` of the sums that the kernel's matrix instruction `name` gives. The args are this lane's words
  // of a, its words of b, and its sums so far. All lanes of the subgroup take part, and nodes that differ only in
  // `integer` are one instruction. An opaque instruction takes three tiles and gives one.
  kMatrix,
  // Operand `integer` (0 is a, 1 is b, 2 is c) of the opaque instruction `name`. For a and b, args[0] is the load of
  // the first word, and args[1] and args[2] are the elements from one row, and from one k, to the next; one of them
  // is 1. For c, args[0] fills the tile. Storing a tile to an f32 buffer writes its rows one after another.
  kTile,
};

enum class Reducer : uint8_t { kNone, kSum, kMax, kMin };

struct Node;

class Expr {
 public:
  Expr() = default;
  // Implicit, so that formulas can hold plain numbers.
  Expr(int value) : Expr(int64_t{value}) {}
  Expr(int64_t value);
  Expr(float value);
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }

 private:
  std::shared_ptr<const Node> node_;
};

// Stands for an expression's content: equal ids mean equal expressions.
struct ExprId {
  uint64_t low = 0;
  uint64_t high = 0;
  friend auto operator<=>(const ExprId&, const ExprId&) = default;
  struct Hash {
    size_t operator()(const ExprId& id) const { return id.low; }
  };
};

struct Node {
  Op op = Op::kConstant;
  Type type = Type::kI32;
  Type stored = Type::kI32;
  Reducer reducer = Reducer::kNone;
  // A per-lane load with a width above 1 reads element args[0] + `integer`, and promises that args[0] is a multiple
  // of the width and that all `width` elements exist. Loads that differ only in `integer` are one instruction.
  int width = 1;
  int64_t integer = 0;
  float real = 0;
  std::string name;
  std::vector<Expr> args;

  // Derived from the above, but for a variable's bounds.
  Bounds bounds;
  ExprId id;
};

// Builds the simplest expression equal to `node`.
Expr make(Node node);
Expr make(Op op, std::vector<Expr> args, int64_t integer = 0);
Expr with_args(const Expr& expr, std::vector<Expr> args);

Expr boolean(bool value);
// An i32. A name means one variable throughout a kernel.
Expr variable(std::string name, Bounds bounds);
Expr load(std::string buffer, Type stored, std::vector<Expr> indices);

bool same(const Expr& a, const Expr& b);
std::optional<int64_t> as_integer(const Expr& expr);
bool is_true(const Expr& expr);
bool is_false(const Expr& expr);

// Operands must have one type, but an integer constant may stand beside an f32.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& b);
Expr operator>>(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr negate(const Expr& condition);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr ceil_div(const Expr& a, int64_t b);
Expr to_float(const Expr& a);
Expr to_int(const Expr& a);
Expr bitcast(const Expr& a);
Expr abs(const Expr& a);
Expr round(const Expr& a);
Expr sqrt(const Expr& a);
Expr exp(const Expr& a);
Expr sin(const Expr& a);
Expr cos(const Expr& a);
Expr pow(const Expr& a, const Expr& b);
Expr fma(const Expr& a, const Expr& b, const Expr& c);

Expr combine(Reducer reducer, const Expr& a, const Expr& b);
Expr identity_of(Reducer reducer, Type type);

}  // namespace treadle::ir
