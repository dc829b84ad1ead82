#include <algorithm>
#include <array>

#include "codegen/llvm/gpu.h"
#include "ir/streaming.h"
#include "support/arithmetic.h"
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
                            .most_static_shared_bytes = 48 * 1024,
                            .thread_id = "llvm.nvvm.read.ptx.sreg.tid.x",
                            .group_id = "llvm.nvvm.read.ptx.sreg.ctaid.x",
                            .exp2 = "llvm.nvvm.ex2.approx.ftz.f",
                            .reciprocal = "llvm.nvvm.rcp.approx.ftz.f",
                            .square_root = "llvm.nvvm.sqrt.approx.ftz.f",
                            .matrices = kMatrices};

constexpr int kLastLane = 31;
// On one multiprocessor, at 64 registers each.
constexpr int kThreadsWithRegistersToSpare = 1024;

class Nvptx final : public Gpu {
 public:
  Nvptx(Builder& builder, const target::Target& target) : Gpu(builder, kNvidia, target) {}

  // LLVM picks the first version of PTX that has the processor. Denormal floats are kept, since the switch that
  // flushes them also flushes halves.
  Machine machine_for(Value /*function*/, const ir::Kernel& kernel) override {
    Machine machine{.triple = "nvptx64-nvidia-cuda",
                    .processor = target().architecture,
                    .attributes = {{"nvvm.reqntid", cat(kernel.threads)}}};
    // A schedule with few groups counts on all running at once. Told so, the assembler uses the registers that this
    // leaves.
    const int64_t resident = ceil_div(kernel.groups->bounds.high, target().compute_units);
    if (resident * kernel.threads <= kThreadsWithRegistersToSpare && kernel.instructions.empty())
      machine.attributes["nvvm.minctasm"] = cat(resident);
    if (std::ranges::count(kernel.instructions, ir::Element::kFP8, &ir::MatrixInstruction::element) != 0)
      machine.features = "+ptx84";
    return machine;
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

  std::vector<Value> multiply_matrices(const ir::MatrixInstruction& instruction,
                                       std::span<const Value> registers) override {
    if (instruction.is_asynchronous) return start_multiplying(instruction, registers);
    if (instruction.element != ir::Element::kFP8 || !target().has(instruction.feature))
      return Gpu::multiply_matrices(instruction, registers);
    std::vector<Value> sums(registers.begin() + 6, registers.end());
    update(
        "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, "
        "$1, $2, $3};",
        sums, ",r,r,r,r,r,r", {registers.begin(), registers.begin() + 6});
    return sums;
  }

  void await_matrices(std::span<Value> sums) override {
    run("fence.proxy.async.shared::cta;");
    const std::string wait = "wgmma.wait_group.sync.aligned 0;";
    sums.empty() ? run(wait) : update(wait, sums, ",~{memory}", {});
  }

  void await_older_matrices(int running) override {
    run("fence.proxy.async.shared::cta;");
    run(cat("wgmma.wait_group.sync.aligned ", running, ';'));
  }

  void start_copy(Value to, Value from) override {
    build().intrinsic("llvm.nvvm.cp.async.cg.shared.global.16", {}, {to, from});
  }

  void await_copies(int running) override { run(cat("cp.async.commit_group;\n\tcp.async.wait_group ", running, ';')); }

  void admit_next_launch() override { run("griddepcontrol.launch_dependents;"); }
  void await_launches() override { run("griddepcontrol.wait;"); }

  void start_loads() override { build().intrinsic("llvm.nvvm.bar.warp.sync", {}, {build().integer(-1)}); }

  void barrier() override { build().intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", {}, {build().integer(0)}); }

 private:
  void run(std::string_view instruction) { build().assembly(instruction, "~{memory}", nullptr, {}); }

  // An instruction that changes `sums` in place. They are its first operands, twice over, and `others` follow.
  void update(const std::string& instruction, std::span<Value> sums, std::string_view constraints,
              std::vector<Value> others) {
    Builder& b = build();
    std::vector<std::string> all(sums.size(), "=f");
    for (size_t i = 0; i < sums.size(); ++i) all.push_back(cat(i));
    others.insert(others.begin(), sums.begin(), sums.end());
    std::vector<Type> types(sums.size(), b.f32_type());
    Value result = b.assembly(instruction, cat(join(all, ","), constraints),
                              LLVMStructTypeInContext(b.context(), types.data(), types.size(), 0), others);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = LLVMBuildExtractValue(b.raw(), result, i, "");
  }

  // A descriptor counts in 16 bytes: the address, the step between blocks along k, and that along the rows.
  Value descriptor_of(Value address, Value row_stride, Value k_stride) {
    Builder& b = build();
    const auto field = [&](Value halves, int bit) {
      return b.with_constant(LLVMShl, b.cast(LLVMZExt, halves, b.integer_type(64)), bit - 3);
    };
    Value start = b.with_constant(
        LLVMLShr, b.with_constant(LLVMAnd, b.cast(LLVMPtrToInt, address, b.integer_type(32)), 0x3FFFF), 4);
    return b.binary(LLVMOr, b.cast(LLVMZExt, start, b.integer_type(64)),
                    b.binary(LLVMOr, field(k_stride, 16), field(row_stride, 32)));
  }

  std::vector<Value> start_multiplying(const ir::MatrixInstruction& instruction, std::span<const Value> registers) {
    constexpr size_t kWords = 4;
    constexpr size_t kTile = 3;
    constexpr int64_t kSwizzledRows = int64_t{1} << 62;
    const bool is_streamed = reads_both_from_shared(instruction);
    const auto tile = [&](size_t first) {
      Value plain = descriptor_of(registers[first], registers[first + 1], registers[first + 2]);
      return is_streamed ? build().binary(LLVMOr, plain, build().integer(kSwizzledRows, 64)) : plain;
    };
    const size_t b = is_streamed ? kTile : kWords;
    std::vector<Value> sums(registers.begin() + static_cast<ptrdiff_t>(b + kTile), registers.end());
    std::vector<Value> operands =
        is_streamed ? std::vector{tile(0)} : std::vector(registers.begin(), registers.begin() + kWords);
    operands.push_back(tile(b));

    const auto list = [](size_t first, size_t count) {
      std::vector<std::string> names;
      for (size_t i = first; i < first + count; ++i) names.push_back(cat('$', i));
      return cat('{', join(names), '}');
    };
    const size_t a = 2 * sums.size();
    const char* type = instruction.element == ir::Element::kBF16 ? ".bf16" : ".f16";
    const char* after = is_streamed ? ", 1, 1, 1, 0, 0;" : ", 1, 1, 1, 0;";
    update(cat("wgmma.fence.sync.aligned;\n\twgmma.mma_async.sync.aligned.m64n", instruction.n, "k16.f32", type, type,
               ' ', list(0, sums.size()), ", ", is_streamed ? cat('$', a) : list(a, kWords), ", $",
               a + operands.size() - 1, after, "\n\twgmma.commit_group.sync.aligned;"),
           sums, is_streamed ? ",l,l,~{memory}" : ",r,r,r,r,l,~{memory}", operands);
    return sums;
  }
};

}  // namespace

std::unique_ptr<Gpu> make_nvptx(Builder& builder, const target::Target& target) {
  return std::make_unique<Nvptx>(builder, target);
}

}  // namespace treadle::codegen::llvm_ir
