// The many ways in which a CPU's vector loop can reach memory.
#include "codegen/back_end.h"
#include "support/text.h"

namespace treadle::test {
namespace {

using ir::Body;
using ir::Expr;
using ir::Type;

ir::Statement copy(Type type, const std::string& from, const Expr& source, const std::string& to, const Expr& place) {
  return {ir::Store{to, type, place, {ir::load(from, type, {source})}}};
}

// Each buffer ends at the last element that is used, so a load or store that goes further faults.
TEST_P(CpuBackEnd, StridedAccessesTouchNothingBeyondTheirElements) {
  for (const Type type : {Type::kF32, Type::kF16, Type::kU8}) {
    for (const int lanes : {5, 16}) {
      for (const int stride : {1, 2, 3, 4, 9, -1, -2}) {
        SCOPED_TRACE(cat(name_of(type), ", ", lanes, " lanes, stride ", stride));
        const int count = (lanes - 1) * std::abs(stride) + 1;
        const auto body = [&](const Expr& lane) {
          const Expr place = lane * stride + (stride < 0 ? count - 1 : 0);
          return Body{copy(type, "in", place, "packed", lane), copy(type, "in", lane, "spread", place),
                      copy(type, "in", count - 1 - lane / 2, "repeated", lane)};
        };
        // No float of any width made of these bytes is a NaN.
        Bytes bytes;
        for (const int32_t byte : random_words(count * bits_of(type) / 8, 8, 120)) bytes.push_back(std::byte(byte));
        expect_as_interpreted(across_lanes({input("in", type, count), output("packed", type, lanes),
                                            output("spread", type, count), output("repeated", type, lanes)},
                                           lanes, body),
                              {bytes});
      }
    }
  }
}

TEST_P(CpuBackEnd, IdleLanesDoNotFault) {
  const Expr count = ir::variable("count", {0, 16});
  for (const Type type : {Type::kF32, Type::kF16, Type::kI8}) {
    for (const int active : {0, 11}) {
      SCOPED_TRACE(cat(name_of(type), ", ", active, " lanes active"));
      const auto body = [&](const Expr& lane) {
        const Expr scalar_if_any = word_at("divisors", 11 - count);
        return Body{when(lane < count, {copy(type, "in", lane + 11, "packed", lane),
                                        copy(type, "in", lane * 2 + 1, "spread", lane * 2 + 1),
                                        store("quotients", lane, scalar_if_any * 99 / word_at("divisors", lane)),
                                        store("any", 0, scalar_if_any)})};
      };
      ir::Kernel kernel =
          across_lanes({input("in", type, 22), input("divisors", Type::kI32, 11), output("packed", type, 11),
                        output("spread", type, 22), output("quotients", Type::kI32, 11), output("any", Type::kI32, 1)},
                       16, body);
      kernel.scalars = {count};
      Bytes bytes;
      for (const int32_t byte : random_words(22 * bits_of(type) / 8, 8, 120)) bytes.push_back(std::byte(byte));
      expect_as_interpreted(kernel, {bytes, bytes_of(random_words(11, 1, 9))}, {active});
    }
  }
}

TEST_P(CpuBackEnd, RegistersTakeStridesMasksAndOverhangingLoops) {
  const Expr count = ir::variable("count", {0, 8});
  const auto doubled = [](const Expr& at) { return store("tile", at, float_at("tile", at) * 2.0F); };
  ir::Kernel kernel = lane_kernel(
      {input("in", Type::kF32, 20), output("out", Type::kF32, 21), local("tile", Type::kF32, 20)},
      {vector_loop(20, [](const Expr& lane) { return Body{store("tile", lane, float_at("in", lane))}; }),
       vector_loop(8, [&](const Expr& lane) { return Body{doubled(lane * 2 + 1)}; }),
       vector_loop(8, [&](const Expr& lane) { return Body{when(lane < count, {doubled(lane), doubled(19 - lane)})}; }),
       vector_loop(8, [&](const Expr& lane) { return Body{when(lane < count, {doubled(lane + 15)})}; }), doubled(6),
       vector_loop(20, [](const Expr& lane) {
         const Expr value = float_at("tile", lane);
         return Body{store("out", lane, value), store("out", 20, lane_reduce(ir::Reducer::kSum, value, 20))};
       })});
  kernel.scalars = {count};
  expect_as_interpreted(kernel, {bytes_of(whole_floats(20))}, {5});
}

TEST_P(CpuBackEnd, PrefetchingPastTheEndIsHarmless) {
  ir::Kernel kernel = across_lanes({input("in", Type::kF32, 32), output("out", Type::kF32, 32)}, 32,
                                   [](const Expr& lane) { return Body{store("out", lane, float_at("in", lane))}; });
  kernel.buffer("in").prefetch_bytes = 512;
  expect_as_interpreted(kernel, {bytes_of(whole_floats(32))});
}

}  // namespace
}  // namespace treadle::test
