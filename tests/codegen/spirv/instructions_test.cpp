// Which instructions come out, where that decides the speed; and what is refused.
#include <gmock/gmock.h>

#include <cstring>
#include <future>
#include <spirv-tools/libspirv.hpp>

#include "codegen/spirv/emit_spirv.h"
#include "codegen/spirv/kernels.h"
#include "support/testing.h"
#include "target/instructions.h"

namespace treadle::codegen {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scope;
using ir::Type;

// Also checks that the optimised module is valid.
std::string assembly_of(const ir::Kernel& kernel, const target::Target& target = vulkan_target()) {
  const std::string code = emit_spirv(kernel, target);
  std::vector<uint32_t> words(code.size() / sizeof(uint32_t));
  std::memcpy(words.data(), code.data(), code.size());
  const spvtools::SpirvTools tools(SPV_ENV_VULKAN_1_3);
  std::string text;
  EXPECT_TRUE(tools.Disassemble(words, &text));
  EXPECT_TRUE(tools.Validate(words)) << text;
  return text;
}

int count(std::string_view text, std::string_view part) {
  int found = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

// A loop whose body has `steps` wide loads of each of two vectors, and their dots added to registers.
ir::Kernel dot_kernel(int steps) {
  const Expr thread = thread_id(32);
  const ir::Loop loop = ir::make_loop("k", 4);
  ir::Body start;
  ir::Body body;
  Expr total = 0;
  for (int i = 0; i < 4; ++i) {
    start.push_back(store("sums", i, {0}));
    total = total + word("sums", i);
  }
  for (int step = 0; step < steps; ++step) {
    const auto a = wide("in", loop.variable * 128 + thread * 4 + step * 512, 4);
    const auto b = wide("in", loop.variable * 4 + step * 16, 4);
    std::vector<Expr> pairs;
    for (int i = 0; i < 4; ++i) pairs.insert(pairs.end(), {a[i] & 0x0F0F0F0F, b[i]});
    body.push_back(store("sums", step % 4, {word("sums", step % 4) + ir::make(Op::kDot, pairs, 15)}));
  }
  start.insert(start.end(), {with_body(loop, body), store("out", thread, {total})});
  return make_kernel(32, start, {own_buffer("sums", Scope::kRegister, 4)});
}

TEST(SpirvInstructions, AWideAccessIsOneInstruction) {
  const Expr at = thread_id(8) * 4;
  const std::string text = assembly_of(make_kernel(
      8, {store("tile", at, wide("in", at, 4)), {ir::Barrier{}}, store("out", at, wide("tile", 28 - at, 4))},
      {own_buffer("tile", Scope::kShared, 32)}));
  EXPECT_EQ(count(text, "OpLoad %v4uint"), 2) << text;
  EXPECT_EQ(count(text, "OpStore"), 2);
  EXPECT_EQ(count(text, "Aligned 16"), 2);
  EXPECT_EQ(count(text, "NonWritable"), 1);
  EXPECT_EQ(count(text, "Int64"), 0);
}

TEST(SpirvInstructions, RegistersBecomeValuesAndDotsChain) {
  const std::string text = assembly_of(dot_kernel(4));
  EXPECT_EQ(count(text, "_ptr_Function"), 0) << text;
  EXPECT_EQ(count(text, "OpPhi"), 5);
  EXPECT_EQ(count(text, "OpSDot"), 16);
  EXPECT_EQ(count(text, "OpPtrAccessChain"), 6);
  EXPECT_EQ(count(text, "DontUnroll"), 0);
}

TEST(SpirvInstructions, OnlyALargeLoopIsKeptRolled) { EXPECT_EQ(count(assembly_of(dot_kernel(200)), "DontUnroll"), 1); }

TEST(SpirvInstructions, NarrowStoresNeedAtomicsOnlyWithoutNarrowStorage) {
  const ir::Kernel kernel = make_kernel(8, {store_narrow("out", Type::kF16, thread_id(8), word("in", 0))});
  EXPECT_EQ(count(assembly_of(kernel, vulkan_target({"storage16"})), "OpAtomic"), 0);
  EXPECT_EQ(count(assembly_of(kernel, vulkan_target({"storage8"})), "OpAtomic"), 2);
}

TEST(SpirvInstructions, FmaStaysWhole) {
  const Expr x = word("in", 0, Type::kF32);
  EXPECT_EQ(count(assembly_of(make_kernel(1, {store("out", 0, {ir::fma(x, x, x)})})), "NoContraction"), 1);
}

TEST(SpirvInstructions, HalvesTakeOneInstructionEach) {
  const Expr x = word("in", 0, Type::kF32);
  const Expr pair = ir::make(Op::kFloatsToHalves, {x, x});
  const Expr sum = ir::make(Op::kHalvesFma, {pair, 0x3C003C00, word("in", 1)});
  const Expr product = ir::make(Op::kHalvesFma, {sum, pair, static_cast<int32_t>(0x80008000U)});
  const ir::Kernel kernel = make_kernel(1, {store("out", 0, {ir::make(Op::kHalvesFma, {product, sum, pair})})});
  const std::string text = assembly_of(kernel, vulkan_target({"float16"}));
  for (const char* once : {"OpFConvert", "OpFAdd", "OpFMul", " Fma ", "RoundingModeRTE 16"}) {
    EXPECT_EQ(count(text, once), 1) << once << " in " << text;
  }
  EXPECT_EQ(count(text, "NoContraction"), 4);
  EXPECT_ERROR(emit_spirv(kernel, vulkan_target()), "computes in f16");
}

ir::MatrixInstruction cooperative_matrix() {
  return *target::best_matrix_instruction(target::targets_named("vulkan:matrix-32").front(), ir::Element::kF16);
}

TEST(SpirvInstructions, TilesAreLoadedOnceAndSummedInRegisters) {
  const std::string text = assembly_of(product_kernel(cooperative_matrix(), {"staged", 0, 40}, {"staged", 2048, 40}));
  EXPECT_EQ(count(text, "OpCooperativeMatrixLoadKHR"), 4) << text;
  EXPECT_EQ(count(text, "OpCooperativeMatrixMulAddKHR"), 4);
  EXPECT_EQ(count(text, "_ptr_Function"), 0);
  EXPECT_EQ(count(text, "OpStore"), 2);
  // Four tiles are loaded and four stored, and each copy has one side in shared memory.
  EXPECT_EQ(count(text, "NonPrivatePointer"), 10);
}

TEST(SpirvErrors, NameWhatCooperativeMatricesCannotDo) {
  ir::MatrixInstruction row = cooperative_matrix();
  const auto emit = [&](const Operand& a) { emit_spirv(product_kernel(row, a, {"in", 0, 32}), vulkan_target()); };
  EXPECT_ERROR(emit({"staged", 0, 36}), "a tile of staged", "multiple of 8");
  EXPECT_ERROR(emit({"staged", 0, 32, 8}), "stride of 1");
  row.name = "mma.m16n8k16.f16";
  EXPECT_ERROR(emit({"staged", 0, 32}), row.name);
}

TEST(SpirvInstructions, ThreadsGiveTheSameModule) {
  const ir::Kernel kernel = dot_kernel(20);
  const auto emit = [&] { return emit_spirv(kernel, vulkan_target()); };
  auto first = std::async(std::launch::async, emit);
  auto second = std::async(std::launch::async, emit);
  EXPECT_TRUE(first.get() == second.get());
}

TEST(SpirvErrors, NameWhatLoweringLeftUndone) {
  const auto emit = [](const ir::Statement& statement) { emit_spirv(make_kernel(8, {statement}), vulkan_target()); };
  const Expr x = word("in", 0, Type::kF32);
  EXPECT_ERROR(emit(store("out", 0, {ir::sin(x)})), "kernel example", "sin");
  EXPECT_ERROR(emit(store("out", 0, {word("in", 0, Type::kF16)})), "in is loaded as f16");
  EXPECT_ERROR(emit(store("out", 0, wide("in", 0, 8))), "8 elements");
  EXPECT_ERROR(emit(store_narrow("out", Type::kF16, 0, x)), "out is stored as f16", "bits");
  EXPECT_ERROR(emit(store("out", 0, {lane_reduce(ir::Reducer::kSum, x, 8, 1)})), "subgroup size");
}

TEST(SpirvErrors, PushConstantsEndAt128Bytes) {
  ir::Kernel kernel = make_kernel(1, {});
  for (int i = 0; i < 27; ++i) kernel.scalars.push_back(ir::variable(cat("s", i), {}));
  EXPECT_NO_THROW(emit_spirv(kernel, vulkan_target()));
  kernel.scalars.push_back(ir::variable("last", {}));
  EXPECT_ERROR(emit_spirv(kernel, vulkan_target()), "132 bytes", "128");
}

}  // namespace
}  // namespace treadle::codegen
