// Random expressions, each built both through the simplifier and as plain arithmetic on every assignment of its
// variables.
#include <algorithm>
#include <random>

#include "ir/evaluate.h"
#include "ir/linear.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/arithmetic.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

constexpr int kSeeds = 150;
constexpr int kSamplesPerSeed = 40;
// The assignments of `a`, `b` and `c`, with `a` changing fastest. `word` has too many, so it is sampled.
constexpr int kValuesOfA = 8;
constexpr int kPoints = kValuesOfA * 6 * 3;

using Column = std::vector<int64_t>;

struct Sample {
  Expr expr;
  Column expected;
};

int64_t bits(int64_t value) { return static_cast<int32_t>(value); }

int64_t reference(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return floor_div(a, b);
    case Op::kMod: return floor_mod(a, b);
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    case Op::kEqual: return a == b;
    case Op::kAnd: return bits(a & b);
    case Op::kOr: return bits(a | b);
    case Op::kXor: return bits(a ^ b);
    case Op::kShiftLeft: return bits(static_cast<uint32_t>(a) << b);
    default: return bits(static_cast<uint32_t>(a) >> b);
  }
}

template <typename Function>
Sample tabulate(const Expr& expr, const Function& value_at) {
  Sample sample{expr, Column(kPoints)};
  for (int p = 0; p < kPoints; ++p) sample.expected[p] = value_at(p);
  return sample;
}

Sample number(int64_t value) { return {value, Column(kPoints, value)}; }

Sample apply(Op op, const Sample& a, const Sample& b) {
  return tabulate(make(op, {a.expr, b.expr}), [&](int p) { return reference(op, a.expected[p], b.expected[p]); });
}

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    const int64_t low = between(-5, 2);
    const int64_t start = one_of<int64_t>({0, 1, 30});
    pool_ = {tabulate(variable("a", {0, kValuesOfA - 1}), [](int p) { return p % kValuesOfA; }),
             tabulate(variable("b", {low, low + 5}), [&](int p) { return low + p / kValuesOfA % 6; }),
             tabulate(variable("c", {start, start + 2}), [&](int p) { return start + p / kValuesOfA / 6; })};
    Column words = {0, -1, INT32_MIN, INT32_MAX};
    while (words.size() < kPoints / kValuesOfA) words.push_back(bits(random_()));
    word_ = tabulate(variable("word", {}), [&](int p) { return words[p / kValuesOfA]; });
    for (const Sample& sample : {pool_[0], pool_[1], pool_[2], word_}) known_[sample.expr->id] = sample.expected;
  }

  Sample next() {
    const int64_t kind = between(0, 9);
    if (kind == 0) return condition();
    const Sample sample = kind == 1 ? packed() : kind == 2 ? bitwise() : kind == 3 ? choice() : arithmetic();
    // Products of such bounds stay far inside 64 bits.
    if (std::max(-sample.expr->bounds.low, sample.expr->bounds.high) < (1 << 20)) pool_.push_back(sample);
    return sample;
  }

  // What the simplified expression gives.
  const Column& values_of(const Expr& expr) {
    if (known_.contains(expr->id)) return known_[expr->id];
    std::vector<const int64_t*> columns;
    for (const Expr& arg : expr->args) columns.push_back(values_of(arg).data());
    Scalar args[4];
    const std::span<const Scalar> used(args, columns.size());
    return known_[expr->id] = tabulate(expr, [&](int p) {
                                for (size_t i = 0; i < used.size(); ++i) args[i].integer = columns[i][p];
                                return evaluate(*expr, used).integer;
                              }).expected;
  }

 private:
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }

  template <typename Item>
  Item one_of(std::initializer_list<Item> items) {
    return items.begin()[random_() % items.size()];
  }

  // Recent samples make deep expressions, and old ones make related operands.
  Sample earlier() { return pool_[between(between(0, 1) == 0 ? 0 : std::ssize(pool_) - 3, std::ssize(pool_) - 1)]; }
  Sample factor() { return number(one_of({1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 32})); }
  Sample operand() { return between(0, 2) == 0 ? number(between(-9, 40)) : earlier(); }

  Sample arithmetic() {
    const Sample a = earlier();
    const Sample n = factor();
    const Sample other = operand();
    switch (between(0, 7)) {
      case 0:
      case 1: return apply(Op::kAdd, apply(Op::kMul, a, n), other);
      case 2:
      case 3: return apply(one_of({Op::kDiv, Op::kMod}), a, n);
      case 4: return apply(one_of({Op::kDiv, Op::kMod}), a, apply(Op::kMax, other, n));
      case 5: {
        // Digits that may join up again.
        const Sample high = apply(Op::kMod, apply(Op::kDiv, a, n), factor());
        return apply(Op::kAdd, apply(Op::kMul, high, n), apply(Op::kMod, a, between(0, 3) == 0 ? factor() : n));
      }
      default: return apply(one_of({Op::kAdd, Op::kSub, Op::kMul, Op::kMin, Op::kMax}), a, other);
    }
  }

  Sample bitwise() {
    Sample value = one_of({earlier(), word_, apply(Op::kMul, word_, factor())});
    for (int64_t steps = between(1, 3); steps > 0; --steps) {
      const Op op = one_of({Op::kAnd, Op::kAnd, Op::kOr, Op::kXor, Op::kShiftLeft, Op::kShiftRight, Op::kShiftRight});
      const bool shifts = op == Op::kShiftLeft || op == Op::kShiftRight;
      const Sample constant = number(shifts ? one_of({0, 1, 4, 16, 31}) : one_of({0, -1, 3, 15, 255, 0xF0, -8}));
      value = apply(op, value, one_of({constant, constant, shifts ? pool_[0] : earlier()}));
    }
    return value;
  }

  // A field from each byte of a word, as weight formats take them. Now and then one byte breaks the pattern.
  Sample packed() {
    const Sample shift = one_of({number(0), number(4), number(6), number(8), pool_[0]});
    const int mask = one_of({1, 3, 15, 255});
    const int scale = one_of({1, 1, 2, 16});
    const Sample addend = one_of({number(0), number(0), number(3), number(-8), number(250), pool_[0]});
    const int64_t odd_byte = between(0, 11);
    std::vector<Sample> bytes;
    for (int i = 0; i < 4; ++i) {
      const Sample amount = apply(Op::kMod, apply(Op::kAdd, shift, number(8 * i)), number(32));
      const Sample field = apply(Op::kAnd, apply(Op::kShiftRight, word_, amount), number(i == odd_byte ? 7 : mask));
      bytes.push_back(apply(Op::kAdd, apply(Op::kMul, field, number(scale)), addend));
    }
    return tabulate(make(Op::kPackBytes, {bytes[0].expr, bytes[1].expr, bytes[2].expr, bytes[3].expr}), [&](int p) {
      int64_t packed = 0;
      for (int i = 0; i < 4; ++i) packed |= (bytes[i].expected[p] & 0xFF) << (8 * i);
      return bits(packed);
    });
  }

  Sample condition() {
    if (between(0, 3) != 0) {
      const Op op = one_of({Op::kLess, Op::kLess, Op::kLessEqual, Op::kEqual});
      const Sample a = earlier();
      return apply(op, a, operand());
    }
    const Sample a = condition();
    if (between(0, 3) == 0) return tabulate(negate(a.expr), [&](int p) { return 1 - a.expected[p]; });
    const Sample b = condition();
    return apply(one_of({Op::kAnd, Op::kOr, Op::kXor}), a, b);
  }

  Sample choice() {
    const Sample test = condition();
    const Sample a = earlier();
    const Sample b = operand();
    return tabulate(select(test.expr, a.expr, b.expr),
                    [&](int p) { return test.expected[p] != 0 ? a.expected[p] : b.expected[p]; });
  }

  std::mt19937 random_;
  std::vector<Sample> pool_;
  Sample word_;
  std::map<ExprId, Column> known_;
};

void check_linear_facts(const Sample& sample, Generator& generator) {
  const int64_t divisor = known_divisor(sample.expr);
  ASSERT_TRUE(std::ranges::all_of(sample.expected, [&](int64_t v) { return divisor == 0 ? v == 0 : v % divisor == 0; }))
      << "the known divisor is " << divisor;

  const Linear linear = linear_form(sample.expr);
  Column sum(kPoints, linear.constant);
  for (const auto& [atom, coefficient] : linear.terms) {
    ASSERT_TRUE(atom->op != Op::kConstant && atom->op != Op::kAdd && coefficient != 0);
    const Column& values = generator.values_of(atom);
    for (int p = 0; p < kPoints; ++p) sum[p] += values[p] * coefficient;
  }
  ASSERT_EQ(sum, sample.expected);
  ASSERT_TRUE(same(to_expr(linear), sample.expr)) << "its normal form is " << to_string(to_expr(linear));

  const auto stride = stride_in(sample.expr, "a");
  for (int p = 0; stride && p < kPoints; p += kValuesOfA) {
    ASSERT_EQ(sample.expected[p + kValuesOfA - 1] - sample.expected[p], *stride * (kValuesOfA - 1));
  }
}

TEST(Simplify, KeepsTheValuesOfRandomExpressionsAndTellsTheTruthAboutThem) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Generator generator(seed);
    for (int i = 0; i < kSamplesPerSeed; ++i) {
      const Sample sample = generator.next();
      SCOPED_TRACE(cat("seed ", seed, ", sample ", i, ": ", to_string(sample.expr)));
      ASSERT_EQ(generator.values_of(sample.expr), sample.expected);
      ASSERT_LE(sample.expr->bounds.low, std::ranges::min(sample.expected));
      ASSERT_GE(sample.expr->bounds.high, std::ranges::max(sample.expected));
      if (sample.expr->type == Type::kI32) {
        ASSERT_NO_FATAL_FAILURE(check_linear_facts(sample, generator));
      }
    }
  }
}

TEST(Simplify, UndoesSplitsAndFusions) {
  const Expr outer = variable("outer", {0, 9});
  const Expr inner = variable("inner", {0, 7});
  const Expr fused = variable("fused", {0, 999});
  EXPECT_EQ(to_string((outer * 8 + inner) / 8), "outer");
  EXPECT_EQ(to_string((outer * 8 + inner) % 8), "inner");
  EXPECT_EQ(to_string((outer * 8 + inner) / 32), "outer // 4");
  EXPECT_EQ(to_string(outer * 8 + inner < 40), "outer < 5");
  EXPECT_EQ(to_string(outer * 8 + inner < 80), "true");
  EXPECT_EQ(to_string(fused / 32 * 32 + fused / 4 % 8 * 4 + fused % 4), "fused");
  EXPECT_EQ(stride_in(outer * 8 + inner / 2, "outer"), 8);
  EXPECT_EQ(stride_in(outer * 8 + inner / 2, "inner"), std::nullopt);
  EXPECT_EQ(known_divisor(outer * 24 + inner * 16), 8);
}

TEST(Simplify, PacksTheFieldsOfAWordWithOneMask) {
  const Expr word = variable("word", {});
  std::vector<Expr> nibbles;
  for (int i = 0; i < 4; ++i) nibbles.push_back((word >> (8 * i + 4)) & 15);
  EXPECT_TRUE(same(make(Op::kPackBytes, nibbles), (word >> 4) & 0x0F0F0F0F));
}

}  // namespace
}  // namespace treadle::ir
