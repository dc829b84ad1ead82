// Loops, conditions and the scopes of buffers, on every back end.
#include "codegen/back_end.h"

namespace treadle::test {
namespace {

using ir::Body;
using ir::Expr;
using ir::Type;

TEST_P(BackEnd, LoopsRunToAnExtentGivenAtLaunch) {
  const Expr count = ir::variable("count", {0, 9});
  const Expr group = group_id(3);
  const auto add_row = [&](const Expr& i) {
    return Body{serial_loop("j", i + group, [&](const Expr& j) {
      return Body{store("sum", 0, word_at("sum", 0) * 3 + word_at("in", i * 10 + j))};
    })};
  };
  ir::Kernel kernel =
      lane_kernel({input("in", Type::kI32, 100), output("out", Type::kI32, 3), local("sum", Type::kI32, 1)},
                  {store("sum", 0, 1), serial_loop("i", count, add_row), store("out", group, word_at("sum", 0))}, 3);
  kernel.scalars = {ir::variable("unused", {0, 99}), count};
  for (const int turns : {0, 1, 4}) expect_as_interpreted(kernel, {bytes_of(random_words(100, 0, 9))}, {99, turns});
}

TEST_P(BackEnd, AValueIsLoadedAgainAfterAStoreToItsBuffer) {
  const Expr twice = word_at("state", 0) * 2;
  const Expr group = group_id(2);
  const auto note = [&](const Expr& at) { return store("out", group * 8 + at, twice); };
  const Body body = {store("state", 0, word_at("in", 0)),
                     note(0),
                     store("state", 0, twice + 1),
                     note(1),
                     when(equal(group, 1), {store("state", 0, twice + 5), note(2)}),
                     note(3),
                     serial_loop("i", 3, [&](const Expr& i) { return Body{note(i + 4), store("state", 0, twice)}; }),
                     note(7)};
  for (const ir::Scope scope : {ir::Scope::kRegister, ir::Scope::kShared}) {
    expect_as_interpreted(
        lane_kernel({input("in", Type::kI32, 1), output("out", Type::kI32, 16), local("state", Type::kI32, 1, scope)},
                    body, 2),
        {bytes_of(std::vector{3})});
  }
}

TEST_P(BackEnd, NestedConditionsSelectLanes) {
  const auto body = [](const Expr& lane) {
    const Expr value = word_at("in", lane);
    return Body{when(0 < value, {store("out", lane, value * 2), when(lane < 9, {store("out", lane + 16, value * 3)}),
                                 store("out", lane + 32, value * 3)}),
                store("out", lane + 48, value * 2)};
  };
  expect_as_interpreted(across_lanes({input("in", Type::kI32, 16), output("out", Type::kI32, 64)}, 16, body),
                        {bytes_of(random_words(16, -99, 99))});
}

TEST_P(BackEnd, IndicesMayBeLoaded) {
  std::vector<int32_t> order(16);
  for (int i = 0; i < 16; ++i) order[i] = (i * 5 + 3) % 16;
  const auto body = [](const Expr& lane) {
    const Expr place = word_at("order", lane);
    return Body{store("gathered", lane, float_at("in", place * 3 + 2)),
                store("scattered", place, float_at("in", word_at("order", 0) + lane))};
  };
  expect_as_interpreted(across_lanes({input("order", Type::kI32, 16), input("in", Type::kF32, 48),
                                      output("gathered", Type::kF32, 16), output("scattered", Type::kF32, 16)},
                                     16, body),
                        {bytes_of(order), bytes_of(whole_floats(48))});
}

TEST_P(BackEnd, PlanesShareAnArgumentAndMayBeReadAsAnotherType) {
  const auto body = [](const Expr& lane) {
    return Body{store("out", lane, float_at("scales", lane) + to_float(word_at("codes", lane) & 15))};
  };
  ir::Kernel kernel = across_lanes({input("codes", Type::kU8, 32), output("out", Type::kF32, 8)}, 8, body);
  kernel.buffers.push_back({.name = "scales", .type = Type::kI32, .shape = {8}, .argument = 0, .byte_offset = 256});
  expect_as_interpreted(kernel, {bytes_of(whole_floats(72))});
}

TEST_P(BackEnd, SharedBuffersAndIndexedRegistersKeepApart) {
  const Expr group = group_id(40);
  const auto fill = [&](const Expr& i) {
    return Body{store("first", i, group + i), store("second", i, group * i), store("third", i, group - i)};
  };
  const auto mix = [&](const Expr& i) {
    const Expr sum = word_at("first", 20 - i) + word_at("second", i) * 100 + word_at("third", (i + group) % 21) * 10000;
    return Body{store("out", group * 21 + i, sum)};
  };
  expect_as_interpreted(
      lane_kernel({local("first", Type::kI32, 21, ir::Scope::kShared), output("out", Type::kI32, 840),
                   local("second", Type::kI32, 21, ir::Scope::kShared), local("third", Type::kI32, 21)},
                  {serial_loop("i", 21, fill), {ir::Barrier{}}, serial_loop("i", 21, mix)}, 40),
      {});
}

TEST_P(BackEnd, WideLoadsAndStoresReachEachElement) {
  const auto body = [](const Expr& lane) {
    std::vector<Expr> reversed;
    for (int element = 3; element >= 0; --element) {
      reversed.push_back(
          ir::make(ir::Node{.op = ir::Op::kLoad, .width = 4, .integer = element, .name = "in", .args = {lane * 4}}));
    }
    return Body{{ir::Store{"out", Type::kI32, lane * 4, reversed}}};
  };
  expect_as_interpreted(across_lanes({input("in", Type::kI32, 32), output("out", Type::kI32, 32)}, 8, body),
                        {bytes_of(random_words(32))});
}

TEST_P(BackEnd, LanesReduce) {
  const std::vector<int> widths = target().is_gpu() ? std::vector{target().subgroup_size} : std::vector{2, 7, 16, 40};
  if (widths[0] == 0) GTEST_SKIP() << "the device has no subgroup operations";
  for (const int width : widths) {
    const auto body = [&](const Expr& lane) {
      Body stores;
      int row = 0;
      for (const ir::Reducer reducer : {ir::Reducer::kSum, ir::Reducer::kMax, ir::Reducer::kMin}) {
        // Far from zero, so that padding with zeros would show.
        const Expr value = float_at("in", lane) + (reducer == ir::Reducer::kMax ? -99.0F : 99.0F);
        stores.push_back(store("out", lane + width * row++, bitcast(lane_reduce(reducer, value, width))));
        stores.push_back(store("out", lane + width * row++, lane_reduce(reducer, to_int(value), width)));
      }
      return stores;
    };
    ir::Kernel kernel =
        across_lanes({input("in", Type::kF32, width), output("out", Type::kI32, int64_t{6} * width)}, width, body);
    kernel.subgroup_size = target().subgroup_size;
    expect_as_interpreted(kernel, {bytes_of(whole_floats(width))});
  }
}

}  // namespace
}  // namespace treadle::test
