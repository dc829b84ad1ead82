#include <array>

#include "codegen/llvm/gpu.h"
#include "support/text.h"

namespace treadle::codegen::llvm_ir {
namespace {

using enum MatrixIntrinsic::Operand;

constexpr std::array<MatrixIntrinsic, 12> kMatrices = {{
    {"wmma-gfx11.16x16x16.f16", "llvm.amdgcn.wmma.f32.16x16x16.f16", kHalves, "abc", true},
    {"wmma-gfx11.16x16x16.bf16", "llvm.amdgcn.wmma.f32.16x16x16.bf16", kShorts, "abc", true},
    {"wmma-gfx11.16x16x16.i8", "llvm.amdgcn.wmma.i32.16x16x16.iu8", kWords, "tatbcf", true},
    {"wmma-gfx12.16x16x16.f16", "llvm.amdgcn.wmma.f32.16x16x16.f16", kHalves, "abc", true},
    {"wmma-gfx12.16x16x16.bf16", "llvm.amdgcn.wmma.f32.16x16x16.bf16", kShorts, "abc", true},
    {"wmma-gfx12.16x16x16.i8", "llvm.amdgcn.wmma.i32.16x16x16.iu8", kWords, "tatbcf", true},
    {"wmma-gfx12.16x16x16.fp8", "llvm.amdgcn.wmma.f32.16x16x16.fp8.fp8", kWords, "abc", true},
    {"mfma.16x16x16.f16", "llvm.amdgcn.mfma.f32.16x16x16f16", kHalves, "abc000"},
    {"mfma.16x16x16.bf16", "llvm.amdgcn.mfma.f32.16x16x16bf16.1k", kShorts, "abc000"},
    {"mfma.16x16x16.i8", "llvm.amdgcn.mfma.i32.16x16x16i8", kWords, "abc000"},
    {"mfma.16x16x32.i8", "llvm.amdgcn.mfma.i32.16x16x32.i8", kLong, "abc000"},
    {"mfma.16x16x32.fp8", "llvm.amdgcn.mfma.f32.16x16x32.fp8.fp8", kLong, "abc000"},
}};

constexpr Vendor kAmd = {.kernel_convention = LLVMAMDGPUKERNELCallConv,
                         .stack_layout = "A5",
                         .offset_constants = 2048,
                         .thread_id = "llvm.amdgcn.workitem.id.x",
                         .group_id = "llvm.amdgcn.workgroup.id.x",
                         .exp2 = "llvm.amdgcn.exp2",
                         .reciprocal = "llvm.amdgcn.rcp",
                         .square_root = "llvm.amdgcn.sqrt",
                         .overloads_floats = true,
                         .matrices = kMatrices};

// ROCm 5.7 to 7 all load it.
constexpr int kCodeObjectVersion = 500;

// Unless told, LLVM asks the runtime to set up each of these.
constexpr std::array kUnusedInputs = {"completion-action", "default-queue",      "dispatch-id",  "dispatch-ptr",
                                      "flat-scratch-init", "heap-ptr",           "hostcall-ptr", "implicitarg-ptr",
                                      "lds-kernel-id",     "multigrid-sync-arg", "queue-ptr",    "workgroup-id-y",
                                      "workgroup-id-z",    "workitem-id-y",      "workitem-id-z"};

// Patterns of DPP, by which an instruction reads its operand from another lane in a row of 16.
constexpr int kSwapNeighbours = 0xB1;
constexpr int kSwapPairs = 0x4E;
constexpr int kRotateByEight = 0x128;
constexpr int kMirrorEights = 0x141;
constexpr int kXorLane = 0x160;  // RDNA only

class Amdgpu final : public Gpu {
 public:
  Amdgpu(Builder& builder, const target::Target& target) : Gpu(builder, kAmd, target) {}

  Machine machine_for(Value function, const ir::Kernel& kernel) override {
    Builder& b = build();
    constexpr std::string_view kVersionFlag = "amdhsa_code_object_version";
    LLVMAddModuleFlag(b.module(), LLVMModuleFlagBehaviorError, kVersionFlag.data(), kVersionFlag.size(),
                      LLVMValueAsMetadata(b.integer(kCodeObjectVersion)));
    LLVMSetVisibility(function, LLVMProtectedVisibility);
    b.annotate(function, "reqd_work_group_size", {b.integer(kernel.threads), b.integer(1), b.integer(1)});

    // Strength reduction would turn each 32-bit offset into a 64-bit address in every lane.
    Machine machine{.triple = "amdgcn-amd-amdhsa",
                    .processor = target().architecture,
                    .options = {"-enable-misched=true", "-disable-lsr=true"}};
    // A half gets a register of its own, which is what LLVM has done for longest.
    if (is_rdna()) machine.features = "+wavefrontsize32,-real-true16";
    machine.attributes = {{"amdgpu-flat-work-group-size", cat(kernel.threads, ',', kernel.threads)},
                          // Without denormal floats, one instruction can widen a half and multiply it.
                          {"denormal-fp-math-f32", "preserve-sign,preserve-sign"},
                          {"uniform-work-group-size", "true"}};
    // The default saves registers by waiting for each load before it starts the next. Kernels that multiply matrices
    // need those registers, and load ahead by themselves.
    if (kernel.instructions.empty()) machine.attributes["amdgpu-sched-strategy"] = "max-ilp";
    for (const char* input : kUnusedInputs) machine.attributes[cat("amdgpu-no-", input)] = "";
    // MFMA's sums then stay in the ordinary registers, where other instructions reach them without a copy.
    if (!is_rdna()) machine.attributes.insert({{"amdgpu-agpr-alloc", "0"}, {"amdgpu-waves-per-eu", "2"}});
    return machine;
  }

  Value exchange(const Exchange& step) override {
    Builder& b = build();
    Type word = b.integer_type(32);
    Value yes = b.integer(1, 1);
    if (const int pattern = dpp_pattern(step)) {
      Value all = b.integer(0xF);
      return b.intrinsic("llvm.amdgcn.update.dpp", {word},
                         {b.integer(0), step.word, b.integer(pattern), all, all, yes});
    }
    if (is_rdna()) {
      return b.intrinsic("llvm.amdgcn.permlanex16", {word},
                         {LLVMGetPoison(word), step.word, b.integer(0x76543210), b.integer(0xFEDCBA98), b.integer(0, 1),
                          b.integer(0, 1)});
    }
    // The fields are masks: XOR, OR and AND, of five bits each.
    if (step.distance < 32)
      return b.intrinsic("llvm.amdgcn.ds.swizzle", {}, {step.word, b.integer(step.distance * 1024 + 31)});
    Value lane = b.with_constant(LLVMXor, b.with_constant(LLVMAnd, step.thread, 63), step.distance);
    return b.intrinsic("llvm.amdgcn.ds.bpermute", {}, {b.with_constant(LLVMShl, lane, 2), step.word});
  }

  Value add_dot(Value sum, const DotProduct& dot) override {
    Builder& b = build();
    Value no = b.integer(0, 1);
    const auto signed_dot = [&](Value x, Value y, Value z) {
      return b.intrinsic("llvm.amdgcn.sdot4", {}, {x, y, z, no});
    };
    Value minus_128s = b.integer(0x80808080);
    Value offset = b.integer(0);
    for (int pair = 0; pair < dot.pairs; ++pair) {
      const auto [first, second] = dot.words(pair);
      if (target().has("mixed-sign-dot")) {
        sum = b.intrinsic("llvm.amdgcn.sudot4", {}, {no, first, b.integer(1, 1), second, sum, no});
      } else if (dot.unsigned_bound <= INT8_MAX) {
        sum = signed_dot(first, second, sum);
      } else {
        // u * s = (u - 128) * s - (-128 * s)
        sum = signed_dot(b.binary(LLVMXor, first, minus_128s), second, sum);
        offset = signed_dot(minus_128s, second, offset);
      }
    }
    return b.binary(LLVMSub, sum, offset);
  }

  // CDNA 3 reads an 8-bit float as half of its value in E4M3, and negative zero as NaN.
  std::vector<Value> multiply_matrices(const ir::MatrixInstruction& instruction,
                                       std::span<const Value> registers) override {
    if (instruction.element != ir::Element::kFP8 || !target().has("fp8-fnuz"))
      return Gpu::multiply_matrices(instruction, registers);
    Builder& b = build();
    std::vector<Value> adjusted(registers.begin(), registers.end());
    for (Value& value : adjusted) {
      value =
          element_of(value) == b.f32_type() ? b.binary(LLVMFMul, value, b.real(0.25F)) : without_negative_zeros(value);
    }
    std::vector<Value> sums = Gpu::multiply_matrices(instruction, adjusted);
    for (Value& sum : sums) sum = b.binary(LLVMFMul, sum, b.real(4));
    return sums;
  }

  void start_loads() override { keep_order(); }
  void delay_copies() override { keep_order(); }

  void barrier() override {
    fence(LLVMAtomicOrderingRelease);
    wait_for_lds();
    build().intrinsic("llvm.amdgcn.s.barrier", {}, {});
    fence(LLVMAtomicOrderingAcquire);
  }

 private:
  bool is_rdna() const { return target().subgroup_size == 32; }

  // Adding 127 to a byte's magnitude carries into its sign bit unless the magnitude is 0.
  Value without_negative_zeros(Value bytes) {
    constexpr int64_t kMagnitudes = 0x7F7F7F7F;
    Builder& b = build();
    Value carries = b.with_constant(LLVMAdd, b.with_constant(LLVMAnd, bytes, kMagnitudes), kMagnitudes);
    return b.binary(LLVMAnd, bytes, b.with_constant(LLVMOr, carries, kMagnitudes));
  }

  // 0 if there is none.
  int dpp_pattern(const Exchange& step) const {
    switch (step.distance) {
      case 1: return kSwapNeighbours;
      case 2: return kSwapPairs;
      case 4:
        if (is_rdna()) return kXorLane + 4;
        return step.lower_lanes_agree ? kMirrorEights : 0;
      case 8: return kRotateByEight;
      default: return 0;
    }
  }

  // LLVM moves no instruction across this.
  void keep_order() { build().intrinsic("llvm.amdgcn.sched.barrier", {}, {build().integer(0)}); }

  // LLVM drops the fence's own wait at the head of a loop whose stores all come after it.
  void wait_for_lds() {
    Builder& b = build();
    const std::string& architecture = target().architecture;
    if (architecture.starts_with("gfx12")) {
      b.intrinsic("llvm.amdgcn.s.wait.dscnt", {}, {b.integer(0, 16)});
    } else {
      // All counters are at their largest, but lgkmcnt is 0.
      b.intrinsic("llvm.amdgcn.s.waitcnt", {}, {b.integer(architecture.starts_with("gfx11") ? 0xFC07 : 0xC07F)});
    }
  }

  // Of LDS alone, so that global loads stay in flight across a barrier.
  void fence(LLVMAtomicOrdering ordering) {
    Builder& b = build();
    constexpr std::string_view kScope = "workgroup";
    const unsigned scope = LLVMGetSyncScopeID(b.context(), kScope.data(), kScope.size());
    b.annotate(LLVMBuildFenceSyncScope(b.raw(), ordering, scope, ""), "mmra", {b.text("amdgpu-as"), b.text("local")});
  }
};

}  // namespace

std::unique_ptr<Gpu> make_amdgpu(Builder& builder, const target::Target& target) {
  return std::make_unique<Amdgpu>(builder, target);
}

}  // namespace treadle::codegen::llvm_ir
