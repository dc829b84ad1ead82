#include "ir/layout.h"

#include <algorithm>
#include <bit>
#include <random>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

constexpr int kRank = 2;

Layout random_layout(std::mt19937& random) {
  Layout layout;
  for (int dimension = 0; dimension < kRank; ++dimension) {
    int64_t stride = 1;
    for (auto digits = 1 + random() % 2; digits > 0; --digits) {
      layout.digits.push_back({dimension, stride, static_cast<int64_t>(1 + random() % 4)});
      stride *= layout.digits.back().extent;
    }
  }
  std::ranges::shuffle(layout.digits, random);
  const auto swizzled = static_cast<int>(random() % layout.digits.size());
  const auto by = static_cast<int>(random() % layout.digits.size());
  if (swizzled != by && std::has_single_bit<uint64_t>(layout.digits[swizzled].extent)) {
    layout.swizzled = swizzled;
    layout.swizzle_by = by;
  }
  return layout;
}

TEST(Layout, PlacesAndIndicesAreInverse) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const Layout layout = random_layout(random);
    SCOPED_TRACE(to_string(layout));
    const std::vector<int64_t> shape = {layout.capacity(0), layout.capacity(1)};
    layout.check_covers(shape);
    ASSERT_EQ(layout.size(), shape[0] * shape[1]);
    // Built from variables, so that the simplifier works on them as it does in lowering.
    const std::vector<Expr> indices = {variable("i", {0, shape[0] - 1}), variable("j", {0, shape[1] - 1})};
    const Expr place = layout.place_of(indices);
    const std::vector<Expr> back = layout.indices_at(variable("place", {0, layout.size() - 1}), kRank);
    for (int64_t element = 0; element < layout.size(); ++element) {
      const Expr found = substitute(place, {{"i", element / shape[1]}, {"j", element % shape[1]}});
      ASSERT_TRUE(found->integer >= 0 && found->integer < layout.size());
      ASSERT_EQ(as_integer(substitute(back[0], {{"place", found}})), element / shape[1]);
      ASSERT_EQ(as_integer(substitute(back[1], {{"place", found}})), element % shape[1]);
    }
  }
}

TEST(Layout, PutsDigitsInTheirOrder) {
  Layout panels{{{0, 16, 3}, {1, 1, 8}, {0, 1, 16}}};
  const std::vector<Expr> element = {17, 2};
  EXPECT_EQ(as_integer(panels.place_of(element)), (1 * 8 + 2) * 16 + 1);
  panels.swizzled = 2;
  panels.swizzle_by = 1;
  EXPECT_EQ(as_integer(panels.place_of(element)), (1 * 8 + 2) * 16 + (1 ^ 2));

  const Layout over_threads{{{0, 16, 3}, {1, 1, 8}, {0, 1, 16, 1}}};
  EXPECT_EQ(over_threads.size(), 24);
  EXPECT_EQ(as_integer(over_threads.place_of(element)), 1 * 8 + 2);
}

TEST(Layout, MustGiveEachElementItsOwnPlace) {
  const std::vector<int64_t> shape = {12};
  EXPECT_ERROR((Layout{{{0, 1, 8}}}.check_covers(shape)), "8 of the 12");
  EXPECT_ERROR((Layout{{{0, 1, 4}, {0, 2, 6}}}.check_covers(shape)), "stride 2");
  EXPECT_ERROR((Layout{{{0, 1, 3}, {0, 3, 4}}, 0, 1}.check_covers(shape)), "swizzle");
}

}  // namespace
}  // namespace treadle::ir
