#include <array>

#include "codegen/llvm/gpu.h"
#include "support/text.h"

namespace treadle::codegen::llvm_ir {
namespace {

using enum MatrixIntrinsic::Operand;

constexpr std::array<MatrixIntrinsic, 3> kMatrices = {{
    {"mma.m16n8k16.f16", "llvm.nvvm.mma.m16n8k16.row.col.f32.f32", kHalves, "ABC"},
    {"mma.m16n8k16.bf16", "llvm.nvvm.mma.m16n8k16.row.col.bf16", kWords, "ABC"},
    {"mma.m16n8k32.i8", "llvm.nvvm.mma.m16n8k32.row.col.s8", kWords, "ABC"},
}};

constexpr Vendor kNvidia = {.kernel_convention = LLVMPTXKernelCallConv,
                            .thread_id = "llvm.nvvm.read.ptx.sreg.tid.x",
                            .group_id = "llvm.nvvm.read.ptx.sreg.ctaid.x",
                            .exp2 = "llvm.nvvm.ex2.approx.ftz.f",
                            .reciprocal = "llvm.nvvm.rcp.approx.ftz.f",
                            .square_root = "llvm.nvvm.sqrt.approx.ftz.f",
                            .matrices = kMatrices};

constexpr int kLastLane = 31;

class Nvptx final : public Gpu {
 public:
  Nvptx(Builder& builder, const target::Target& target) : Gpu(builder, kNvidia, target) {}

  // LLVM picks the first version of PTX that has the processor. Denormal floats are kept, since the switch that
  // flushes them also flushes halves.
  Machine machine_for(Value /*function*/, const ir::Kernel& kernel) override {
    return {.triple = "nvptx64-nvidia-cuda",
            .processor = target().architecture,
            .attributes = {{"nvvm.reqntid", cat(kernel.threads)}}};
  }

  // A shuffle waits for every lane that it names, so it names only those that will come.
  Value exchange(const Exchange& step) override {
    Builder& b = build();
    int64_t pattern = 0;
    for (int lane = 0; lane <= kLastLane; ++lane) pattern |= (lane & ~step.present_bits) == 0 ? int64_t{1} << lane : 0;
    Value members = b.integer(pattern);
    if (step.present_bits != kLastLane) {
      members = b.binary(LLVMShl, members, b.with_constant(LLVMAnd, step.thread, kLastLane & ~step.present_bits));
    }
    return b.intrinsic("llvm.nvvm.shfl.sync.bfly.i32", {},
                       {members, step.word, b.integer(step.distance), b.integer(kLastLane)});
  }

  Value floats_to_halves(Value low, Value high) override {
    return build().reinterpret(build().intrinsic("llvm.nvvm.ff2f16x2.rn", {}, {high, low}), build().integer_type(32));
  }

  Value add_dot(Value sum, const DotProduct& dot) override {
    for (int pair = 0; pair < dot.pairs; ++pair) {
      const DotProduct::Words words = dot.words(pair);
      sum = build().intrinsic("llvm.nvvm.idp4a.u.s", {}, {words.unsigned_bytes, words.signed_bytes, sum});
    }
    return sum;
  }

  void start_loads() override { build().intrinsic("llvm.nvvm.bar.warp.sync", {}, {build().integer(-1)}); }

  void barrier() override { build().intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", {}, {build().integer(0)}); }
};

}  // namespace

std::unique_ptr<Gpu> make_nvptx(Builder& builder, const target::Target& target) {
  return std::make_unique<Nvptx>(builder, target);
}

}  // namespace treadle::codegen::llvm_ir
