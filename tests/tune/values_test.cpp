#include "runtime/measure/values.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace treadle::measure {
namespace {

bool differ(const std::vector<float>& actual, const std::vector<float>& expected) {
  const auto bytes = [](const std::vector<float>& values) {
    return std::string_view(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  };
  return !find_difference("f32", bytes(actual), bytes(expected)).empty();
}

TEST(FindDifference, AllowsRoundingButNoSmallBiasAndNoSingleWrongElement) {
  const std::vector<float> expected(1'000'000, 1);
  EXPECT_FALSE(differ(std::vector<float>(expected.size(), 1.001F), expected));
  EXPECT_TRUE(differ(std::vector<float>(expected.size(), 1.01F), expected));
  std::vector<float> one_wrong = expected;
  one_wrong.back() = 0.9F;
  EXPECT_TRUE(differ(one_wrong, expected));
}

TEST(FindDifference, NeedsEveryElementThatTheReferenceWrote) {
  EXPECT_TRUE(differ({1, NAN}, {1, 2}));
  EXPECT_FALSE(differ({1, 2}, {1, NAN}));
  EXPECT_FALSE(holds_numbers("f16", std::string(8, kPoison)));
  EXPECT_TRUE(holds_numbers("f16", random_values("f16", "seed")));
}

TEST(FindDifference, LetsBytesRoundEitherWayButNotIndices) {
  EXPECT_EQ(find_difference("i8", "abc\xFF", std::string_view("bbb\0", 4)), "");
  EXPECT_NE(find_difference("i8", "abcd", "cbcd"), "");
  EXPECT_NE(find_difference("i32", "abcd", "bbcd"), "");
}

}  // namespace
}  // namespace treadle::measure
