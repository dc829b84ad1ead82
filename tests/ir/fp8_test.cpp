#include "ir/fp8.h"

#include <gtest/gtest.h>

namespace treadle::ir {
namespace {

TEST(Fp8, EveryCodeSurvivesATrip) {
  for (int code = 0; code < 256; ++code) {
    if ((code & 0x7F) == 0x7F) continue;
    EXPECT_EQ(as_integer(fp8_code(fp8_value(code))), code);
  }
}

TEST(Fp8, RoundsToEvenAndSaturates) {
  EXPECT_EQ(fp8_value(fp8_code(17.0F))->real, 16);
  EXPECT_EQ(fp8_value(fp8_code(19.0F))->real, 20);
  EXPECT_EQ(fp8_value(fp8_code(-1e9F))->real, -kLargestFp8);
}

TEST(Fp8, ItsDecodingIsRecognised) {
  const Expr code = load("codes", Type::kU8, {variable("i", {0, 9})});
  EXPECT_TRUE(same(code_of_fp8(fp8_value(code)).value_or(0), code));
  const Expr field = (load("words", Type::kI32, {0}) >> 8) & 0xFF;
  EXPECT_TRUE(same(code_of_fp8(fp8_value(field)).value_or(0), field));
  EXPECT_FALSE(code_of_fp8(fp8_value(code) * 2.0F));
  EXPECT_FALSE(code_of_fp8(make(Op::kHalfToFloat, {code}) * 256));
}

}  // namespace
}  // namespace treadle::ir
