// From a file's bytes, through the packing kernel, to a product in the layout that its schedule chose.
#include "compiler/pack_weight.h"

#include <cstring>

#include "compiler/random_weights.h"
#include "ir/interpreter.h"
#include "ops/sample.h"
#include "ops/stored_matrix.h"
#include "relax_passes/fuse.h"
#include "schedule/rules/default_schedule.h"
#include "support/arithmetic.h"
#include "support/testing.h"

namespace treadle::test {
namespace {

using Bytes = std::vector<std::byte>;

constexpr int64_t kRows = 19;
constexpr int64_t kColumns = 290;

Bytes stored_bytes(const ops::WeightFormat& format) {
  const std::string pattern = compiler::random_pattern({{kRows, kColumns}, &format});
  Bytes bytes(kRows * format.row_bytes(kColumns) + 16);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(pattern[i % pattern.size()]);
  return bytes;
}

// Bit by bit, as the format's description says.
std::vector<float> plane_values(const Bytes& stored, const ops::WeightFormat& format, const ops::Field& field) {
  std::vector<float> values;
  for (int64_t block = 0; block < kRows * format.padded(kColumns) / format.block; ++block) {
    for (int64_t i = 0; i < format.block / field.group; ++i) {
      auto bits = static_cast<uint32_t>(field.flipped_bits);
      for (const ops::Piece& piece : field.pieces()) {
        const int64_t offset = block * format.block_bytes * 8 + piece.bit_offset(i)->integer;
        uint32_t word = 0;
        std::memcpy(&word, &stored[offset / 8], 4);
        bits ^= (word >> offset % 8 & ~0U >> (32 - piece.bits)) << piece.lowest;
      }
      const ir::Expr value = ops::value_of(field.type, static_cast<int32_t>(bits));
      values.push_back(value->type == ir::Type::kF32 ? value->real : static_cast<float>(value->integer));
    }
  }
  return values;
}

Bytes packed(const ops::Weight& weight, const std::vector<ir::Buffer>& planes, Bytes stored,
             const target::Target& target) {
  Bytes result(planes.back().byte_offset + planes.back().bytes(), std::byte{0xFF});
  const compiler::Packing packing = compiler::plan_packing(weight, kRows, planes);
  const lower::Launch launch = lower::lower(schedule_packing(packing, planes, target), target).launches.at(0);
  for (const runtime::PackStep& step : packing.steps) {
    const std::vector<std::span<std::byte>> arguments = {std::span(stored).subspan(step.source_offset), result};
    interpret(launch.kernel, arguments, step.scalars);
  }
  return result;
}

void expect_packed_product_is_right(const ops::WeightFormat& format, const target::Target& target) {
  Sample sample({1, 1});
  ops::Weight weight = sample.weight(format, kRows, kColumns);
  weight.stored = &format;
  sample.finish(ops::linear(sample.graph, "product", sample.input(kColumns), weight));
  const ir::Kernel algorithm = relax::fuse(sample.graph).at(0).kernel;
  schedule::Schedule schedule(algorithm);
  apply_default_schedule(schedule, target);
  ir::Kernel kernel = schedule.kernel();

  const Bytes stored = stored_bytes(format);
  Values values = random_arguments(algorithm);
  std::vector<ir::Buffer> planes;
  for (const ops::Field& field : format.fields) {
    // A plane whose name is taken gets a number.
    const auto is_plane = [&](const ir::Buffer& buffer) {
      return buffer.packable && buffer.name.starts_with(field.name);
    };
    ir::Buffer& plane = *std::ranges::find_if(kernel.buffers, is_plane);
    plane.byte_offset = planes.empty() ? 0 : round_up(planes.back().byte_offset + planes.back().bytes(), 256);
    planes.push_back(plane);
    values[plane.name] = plane_values(stored, format, field);
  }
  Bytes weights = packed(weight, planes, stored, target);
  std::vector<float> result(kRows);
  const std::vector<std::span<std::byte>> arguments = {std::as_writable_bytes(std::span(values.at("input"))), weights,
                                                       std::as_writable_bytes(std::span(result))};
  interpret(kernel, arguments, {});
  EXPECT_EQ(difference(interpreted(algorithm, values), {{"result", result}}), "") << format.name << ", " << target.name;
}

TEST(PackWeight, EveryFormatAndANewOneReachTheirProducts) {
  for (const Runner& runner : {made_up_gpu(32), made_up_cpu()}) {
    for (const ops::WeightFormat& format : ops::weight_formats()) expect_packed_product_is_right(format, runner.target);
    expect_packed_product_is_right(five_bits(), runner.target);
  }
}

}  // namespace
}  // namespace treadle::test
