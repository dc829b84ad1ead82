// The ROCm and CUDA back ends: which instructions they choose, and on a device, what those compute.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "codegen/back_end.h"
#include "codegen/llvm/code_object.h"
#include "support/float16.h"
#include "support/testing.h"
#include "target/instructions.h"
#include "target/native_gpu_targets.h"

namespace treadle::test {
namespace {

using ir::Expr;
using ir::Op;
using ir::Type;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int kThreads = 128;
constexpr int kWords = 4096;

Expr thread() { return thread_id(kThreads); }
Expr operand(int row) { return word_at("in", thread() + row * kThreads); }

ir::Kernel kernel_of(ir::Body body, std::vector<ir::Buffer> locals = {}) {
  locals.insert(locals.begin(), {input("in", Type::kI32, kWords), output("out", Type::kI32, kWords)});
  ir::Kernel kernel = lane_kernel(std::move(locals), std::move(body));
  kernel.threads = kThreads;
  return kernel;
}

// Each thread stores each value.
ir::Kernel kernel_storing(const std::vector<Expr>& values) {
  ir::Body body;
  for (const Expr& value : values) body.push_back(store("out", thread() + std::ssize(body) * kThreads, value));
  return kernel_of(std::move(body));
}

target::Target named(const std::string& name) { return target::targets_named(name).front(); }
std::string assembly(const ir::Kernel& kernel, const std::string& target) {
  return codegen::gpu_assembly(kernel, named(target));
}

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

ir::Statement wide_copy(const std::string& to, const std::string& from, const Expr& index) {
  std::vector<Expr> words;
  for (int element = 3; element >= 0; --element) {
    words.push_back(
        ir::make(ir::Node{.op = Op::kLoad, .width = 4, .integer = element, .name = from, .args = {index * 4}}));
  }
  return {ir::Store{to, Type::kI32, thread() * 4, words}};
}

ir::Kernel through_shared_memory() {
  return kernel_of(
      {wide_copy("tile", "in", thread() + 3), {ir::Barrier{}}, wide_copy("out", "tile", kThreads - 1 - thread())},
      {local("tile", Type::kI32, int64_t{4} * kThreads, ir::Scope::kShared)});
}

// A row of `in` holds one register of all threads: a's, then b's, then the sums'.
ir::Kernel matrix_kernel(const ir::MatrixInstruction& row) {
  const int64_t words = row.words(row.a) + row.words(row.b);
  std::vector<Expr> args;
  for (int i = 0; i < words + row.c.size(); ++i) {
    args.push_back(i < words || row.element == ir::Element::kI8 ? operand(i) : bitcast(operand(i)));
  }
  std::vector<Expr> sums;
  for (int64_t i = 0; i < row.c.size(); ++i)
    sums.push_back(ir::make({.op = Op::kMatrix, .integer = i, .name = row.name, .args = args}));
  ir::Kernel kernel = kernel_storing(sums);
  kernel.instructions = {row};
  kernel.subgroup_size = row.lanes;
  return kernel;
}

std::vector<ir::MatrixInstruction> rows_of(const target::Target& target) {
  std::vector<ir::MatrixInstruction> rows;
  for (const ir::MatrixInstruction& row : target::matrix_instructions()) {
    if (target.has(row.feature)) rows.push_back(row);
  }
  return rows;
}

TEST(GpuInstructions, WideAccessesAndBarriersOnAmd) {
  const std::string text = assembly(through_shared_memory(), "rocm:gfx1100");
  EXPECT_EQ(count(text, "global_load"), 1);
  EXPECT_THAT(text, ::testing::ContainsRegex(R"(global_load_b128 v\[[0-9:]+\], v[0-9]+, s\[[0-9:]+\] offset:48)"));
  for (const char* once : {"ds_store_b128", "s_barrier", "ds_load_b128", "global_store_b128"})
    EXPECT_EQ(count(text, once), 1) << once;
  EXPECT_THAT(text.substr(text.find("ds_store_b128")), ::testing::ContainsRegex("lgkmcnt\\(0\\).*s_barrier"));
  EXPECT_THAT(text, Not(HasSubstr("buffer_gl0_inv")));
  EXPECT_THAT(text, Not(HasSubstr("hidden_")));
}

TEST(GpuInstructions, WideAccessesAndBarriersOnNvidia) {
  const std::string text = assembly(through_shared_memory(), "cuda");
  for (const char* once : {".version 7.0", ".target sm_80", ".reqntid 128", "ld.global.nc.v4", "st.shared.v4",
                           "bar.sync", "ld.shared.v4", "st.global.v4"}) {
    EXPECT_EQ(count(text, once), 1) << once;
  }
}

TEST(GpuInstructions, AWrittenArgumentIsNotReadThroughTheReadOnlyCache) {
  EXPECT_THAT(assembly(kernel_storing({word_at("out", thread() + kThreads)}), "cuda"), Not(HasSubstr(".nc")));
}

TEST(GpuInstructions, DotsFoldTheirSum) {
  const auto dots = [](const std::string& target, int bound, const std::string& instruction) {
    const std::string text =
        assembly(kernel_storing({operand(2) + ir::make(Op::kDot, {operand(0), operand(1)}, bound)}), target);
    EXPECT_EQ(count(text, "v_add") + count(text, "add.s32"), 0) << target;
    return count(text, instruction);
  };
  EXPECT_EQ(dots("cuda", 255, "dp4a.u32.s32"), 1);
  EXPECT_EQ(dots("rocm:gfx1100", 255, "v_dot4_i32_iu8"), 1);
  EXPECT_EQ(dots("rocm:gfx1030", 127, "v_dot4"), 1);
  EXPECT_EQ(dots("rocm:gfx942", 127, "v_dot4"), 1);
  EXPECT_EQ(dots("rocm:gfx942", 128, "v_dot4"), 2);
}

std::vector<Expr> packed_arithmetic(const Expr& a, const Expr& b, const Expr& c) {
  return {ir::make(Op::kHalvesFma, {a, b, c}), ir::make(Op::kHalvesFma, {a, 0x3C003C00, b}),
          ir::make(Op::kHalvesFma, {a, c, static_cast<int32_t>(0x80008000)})};
}

TEST(GpuInstructions, PackedHalvesTakeOneInstructionEach) {
  const ir::Kernel kernel = kernel_storing(packed_arithmetic(operand(0), operand(1), operand(2)));
  const std::string amd = assembly(kernel, "rocm:gfx1100");
  const std::string nvidia = assembly(kernel, "cuda");
  for (const char* once : {"v_pk_fma_f16", "v_pk_add_f16", "v_pk_mul_f16"}) EXPECT_EQ(count(amd, once), 1) << once;
  for (const char* once : {"fma.rn.f16x2", "add.rn.f16x2", "mul.rn.f16x2"}) EXPECT_EQ(count(nvidia, once), 1) << once;
}

TEST(GpuInstructions, AShuffleNamesOnlyTheLanesThatComeToIt) {
  const auto under = [](const Expr& condition) {
    return assembly(
        kernel_of({when(condition, {store("out", thread(), lane_reduce(ir::Reducer::kSum, operand(0), 2))})}), "cuda");
  };
  EXPECT_THAT(under(thread() / 32 < word_at("in", 0)), HasSubstr(", 1, 31, -1;"));
  EXPECT_THAT(under(thread() / 2 < word_at("in", 0)), HasSubstr(", 1, 31, %r"));
}

TEST(GpuInstructions, ALoadForTheNextTurnStartsBeforeThisTurnsWork) {
  const auto turn = [](const Expr& i) {
    return ir::Body{store("ahead", 1, word_at("in", (i + 1) * kThreads + thread())),
                    store("tile", thread(), word_at("ahead", 0) * word_at("tile", thread())),
                    store("ahead", 0, word_at("ahead", 1))};
  };
  ir::Kernel kernel = kernel_of(
      {store("ahead", 0, operand(0)), serial_loop("turn", 20, turn), store("out", thread(), word_at("tile", 0))},
      {local("ahead", Type::kI32, 2), local("tile", Type::kI32, kThreads, ir::Scope::kShared)});
  kernel.body[1].as<ir::Loop>()->loads_ahead = 1;
  EXPECT_THAT(assembly(kernel, "cuda"),
              ::testing::ContainsRegex("ld.global.*Loop Header.*ld.global.b32.*bar.warp.sync.*ld.shared"));
  EXPECT_THAT(assembly(kernel, "rx7900xtx"),
              ::testing::ContainsRegex("global_load.*Loop Header.*global_load.*ds_store.*vmcnt\\(0\\).*s_cbranch"));
}

TEST(GpuInstructions, EachMatrixRowIsOneInstruction) {
  std::set<std::string> emitted;
  for (const char* name :
       {"rocm:gfx1100", "rocm:gfx1201", "rocm:gfx90a", "rocm:gfx942", "rocm:gfx950", "cuda", "cuda:sm_89"}) {
    for (const ir::MatrixInstruction& row : rows_of(named(name))) {
      const std::string text = assembly(matrix_kernel(row), name);
      EXPECT_EQ(count(text, "v_wmma") + count(text, "v_mfma") + count(text, "mma.sync"), 1) << row.name;
      EXPECT_EQ(count(text, "v_accvgpr"), 0) << row.name;
      emitted.insert(row.name);
    }
  }
  for (const ir::MatrixInstruction& row : target::matrix_instructions())
    EXPECT_TRUE(row.name.starts_with("cooperative") || row.is_asynchronous || emitted.contains(row.name)) << row.name;
}

TEST(GpuErrors, NameWhatTheTargetLacks) {
  const ir::Kernel kernel = matrix_kernel(rows_of(named("rx7900xtx")).front());
  EXPECT_ERROR(assembly(kernel, "rocm:gfx1030"), "probe", "gfx1030", "no instruction wmma-gfx11");
  EXPECT_ERROR(assembly(kernel, "mi300x"), "subgroups of 32");
  EXPECT_ERROR(assembly(kernel_storing({lane_reduce(ir::Reducer::kSum, operand(0), 64)}), "cuda"), "64 threads");
  EXPECT_ERROR(assembly(kernel_storing({ir::load("in", Type::kF16, {thread()})}), "cuda"), "f16", "whole words");
  EXPECT_ERROR(assembly(kernel_storing({operand(0)}), "cpu"), "another kind of code");
}

// All `live` values cross a loop in registers.
ir::Kernel kernel_holding(int live) {
  ir::Body body;
  ir::Body step;
  ir::Body results;
  for (int i = 0; i < live; ++i) {
    body.push_back(store("held", i, thread() + i));
    step.push_back(store("held", i, word_at("held", i) ^ word_at("held", (i + 1) % live)));
    results.push_back(store("out", thread(), word_at("held", i) + word_at("out", thread())));
  }
  body.push_back(serial_loop("turn", word_at("in", 0) & 7, [&](const Expr&) { return step; }));
  body.insert(body.end(), results.begin(), results.end());
  return kernel_of(std::move(body), {local("held", Type::kI32, live)});
}

TEST(CodeObjects, TellEachKernelsResources) {
  const target::Target target = named("rx7900xtx");
  ir::Kernel heavy = kernel_holding(300);
  heavy.name = "heavy";
  const auto resources = codegen::resources_in(codegen::link_code_object(
      std::array{codegen::emit_amd_object(through_shared_memory(), target), codegen::emit_amd_object(heavy, target)}));
  EXPECT_EQ(resources.at("probe").shared_bytes, 16 * kThreads);
  EXPECT_EQ(resources.at("probe").spills + resources.at("probe").scratch_bytes, 0);
  EXPECT_EQ(resources.at("heavy").registers, 256);
  EXPECT_GE(resources.at("heavy").spills, 300 - 256);
  EXPECT_GE(resources.at("heavy").scratch_bytes, 4 * (300 - 256));
}

TEST(CodeObjects, OccupancyIsWhatLlvmReckons) {
  const ir::Kernel kernel = kernel_holding(100);
  for (const target::Target& target : target::rocm_targets()) {
    const std::string text = codegen::gpu_assembly(kernel, target);
    const auto noted = [&](const std::string& key) { return std::stoi(text.substr(text.rfind(key) + key.size())); };
    const double occupancy = amd_occupancy(target, kThreads, noted(".vgpr_count:"), 0);
    EXPECT_LT(occupancy, 1) << target.name;
    EXPECT_EQ(occupancy * (target.subgroup_size == 32 ? 16 : 8), noted("; Occupancy:")) << target.name;
  }
}

TEST_P(LlvmGpuBackEnd, ThreadsMeetInSharedMemory) {
  expect_as_interpreted(through_shared_memory(), {bytes_of(random_words(kWords))});
}

TEST_P(LlvmGpuBackEnd, LanesReduceAtEveryWidthAndStride) {
  std::vector<Expr> sums;
  for (int stride = 1; stride < target().subgroup_size; stride *= 2) {
    for (int width = 2; stride * width <= target().subgroup_size; width *= 2)
      sums.push_back(lane_reduce(ir::Reducer::kSum, operand(0), width, stride));
  }
  ir::Kernel kernel = kernel_storing(sums);
  const Expr among_some = lane_reduce(ir::Reducer::kMax, operand(1), 8);
  kernel.body.push_back(
      when(equal(thread() / 8 % 3, 1), {store("out", thread() + std::ssize(sums) * kThreads, among_some)}));
  kernel.subgroup_size = target().subgroup_size;
  expect_as_interpreted(kernel, {bytes_of(random_words(kWords))});
}

TEST_P(LlvmGpuBackEnd, PackedHalvesKeepDenormals) {
  const auto below_two = [](int row) { return operand(row) & static_cast<int32_t>(0xBFFFBFFF); };
  expect_as_interpreted(kernel_storing(packed_arithmetic(below_two(0), below_two(1), below_two(2))),
                        {bytes_of(random_words(kWords))});
}

TEST_P(LlvmGpuBackEnd, NarrowStoresLeaveTheirNeighbours) {
  expect_as_interpreted(kernel_of({{ir::Store{"out", Type::kI8, thread() * 3, {operand(0)}}},
                                   {ir::Store{"out", Type::kF16, thread() * 3 + 1000, {operand(1)}}}}),
                        {bytes_of(random_words(kWords))});
}

TEST_P(LlvmGpuBackEnd, ExpIsClose) {
  expect_as_interpreted(kernel_storing({exp(bitcast(operand(0)) * 0.5F), exp(select(operand(0) < 0, -INFINITY, 0.0F))}),
                        {bytes_of(whole_floats(kWords))}, {}, 1e-5F);
}

// `value` is a whole number below 16. Zero is given a sign, which one format of 8-bit floats lacks.
uint32_t encode(int value, ir::Element element) {
  const float real = value == 0 ? -0.0F : static_cast<float>(value);
  const uint32_t half = float_to_f16(real);
  switch (element) {
    case ir::Element::kF16: return half;
    case ir::Element::kBF16: return std::bit_cast<uint32_t>(real) >> 16U;
    case ir::Element::kI8: return static_cast<uint8_t>(value);
    default: return (half >> 8U & 0x80U) | (value == 0 ? 0 : ((half & 0x7FFFU) >> 7U) - 64);
  }
}

// Where in a matrix of 32 columns a thread's element lies.
int64_t element_at(const ir::Layout& layout, int lane, int64_t place) {
  int64_t at = 0;
  for (auto digit = layout.digits.rbegin(); digit != layout.digits.rend(); ++digit) {
    const int64_t value = (digit->thread_stride != 0 ? lane / digit->thread_stride : place) % digit->extent;
    at += value * digit->stride * (digit->dimension == 0 ? 32 : 1);
    if (digit->thread_stride == 0) place /= digit->extent;
  }
  return at;
}

TEST_P(LlvmGpuBackEnd, MatrixInstructionsMultiplyAsTheirRowsSay) {
  if (rows_of(target()).empty()) GTEST_SKIP() << target().name << " has no matrix instruction";
  const std::array matrices = {random_words(512, -7, 7, 1), random_words(512, -7, 7, 2), random_words(512, -99, 99, 3)};
  for (const ir::MatrixInstruction& row : rows_of(target())) {
    const auto sum_bits = [&](int sum) {
      return row.element == ir::Element::kI8 ? static_cast<uint32_t>(sum)
                                             : std::bit_cast<uint32_t>(static_cast<float>(sum));
    };
    std::vector<uint32_t> registers(kWords);
    std::vector<uint32_t> expected(kWords);
    for (int lane = 0; lane < kThreads; ++lane) {
      int64_t bit = 0;
      for (const int which : {0, 1}) {
        const ir::Layout& layout = which == 0 ? row.a : row.b;
        for (int64_t place = 0; place < layout.size(); ++place, bit += row.element_bits()) {
          registers[bit / 32 * kThreads + lane] |= encode(matrices[which][element_at(layout, lane, place)], row.element)
                                                   << bit % 32;
        }
      }
      for (int64_t place = 0; place < row.c.size(); ++place) {
        const int64_t at = element_at(row.c, lane, place);
        int sum = matrices[2][at];
        registers[(bit / 32 + place) * kThreads + lane] = sum_bits(sum);
        for (int k = 0; k < row.k; ++k) sum += matrices[0][at / 32 * 32 + k] * matrices[1][at % 32 * 32 + k];
        expected[place * kThreads + lane] = sum_bits(sum);
      }
    }
    const std::vector<Bytes> arguments = run(matrix_kernel(row), {bytes_of(registers), Bytes(size_t{4} * kWords)}, {});
    EXPECT_TRUE(arguments[1] == bytes_of(expected)) << row.name;
  }
}

}  // namespace
}  // namespace treadle::test
