#include "codegen/spirv/statements.h"

#include <functional>

#include "codegen/early_loads.h"
#include "codegen/spirv/expressions.h"
#include "codegen/spirv/inputs.h"
#include "codegen/spirv/memory.h"
#include "codegen/value_cache.h"
#include "support/error.h"

namespace treadle::codegen::spirv {
namespace {

// The schedule has already unrolled a body of this many instructions. More would only cost registers and time.
constexpr size_t kLargeBody = 512;

class Statements {
 public:
  Statements(const ir::Kernel& kernel, const target::Target& target, Builder& builder, Types& types,
             const Inputs& inputs)
      : kernel_(kernel),
        pins_loads_(target.has("fragments-nvidia") && !kernel.instructions.empty()),
        builder_(builder),
        types_(types),
        cache_(kernel),
        memory_(kernel, target, builder, types, inputs.addresses,
                [this](const ir::Expr& index) { return expressions_.evaluate(index); }),
        expressions_(kernel, target, builder, types, inputs, memory_, cache_) {}

  void emit(const ir::Body& body) {
    for (const ir::Statement& statement : body) std::visit([this](const auto& node) { emit(node); }, statement.node);
  }

 private:
  // With a test before each turn, lavapipe would load for one turn past the end, with its lanes off.
  void emit(const ir::Loop& loop) {
    if (loop.kind != ir::LoopKind::kSerial) fail("loop ", loop.name(), " is a vector loop; lower it for a GPU");
    if (loop.extent->bounds.low > 0) return emit_turns(loop);
    emit_if(0 < loop.extent, [&] { emit_turns(loop); });
  }

  void emit_turns(const ir::Loop& loop) {
    const Id extent = expressions_.evaluate(loop.extent);
    const Id before = builder_.current_block();
    const Id header = builder_.new_id();
    const Id body = builder_.new_id();
    const Id step = builder_.new_id();
    const Id after = builder_.new_id();
    const Id next = builder_.new_id();

    go_on_in(header);
    const Id counter = builder_.emit(spv::OpPhi, types_.integer(), {types_.integer_constant(0), before, next, step});
    builder_.emit_effect(spv::OpLoopMerge, {after, step, spv::LoopControlMaskNone});
    const size_t control = builder_.last_word();
    builder_.emit_effect(spv::OpBranch, {body});

    builder_.start_block(body);
    const size_t start = builder_.instruction_count();
    expressions_.bind(loop.name(), counter);
    cache_.enter_loop(loop);
    if (const auto early = early_loads_of(kernel_, loop); pins_loads_ && !early.empty())
      last_early_loads_.insert(early.back());
    emit(loop.body);
    cache_.leave();
    if (builder_.instruction_count() - start >= kLargeBody) builder_.set_word(control, spv::LoopControlDontUnrollMask);

    go_on_in(step);
    builder_.emit_as(next, spv::OpIAdd, types_.integer(), {counter, types_.integer_constant(1)});
    const Id goes_on = builder_.emit(spv::OpSLessThan, types_.boolean(), {next, extent});
    builder_.emit_effect(spv::OpBranchConditional, {goes_on, header, after});
    builder_.start_block(after);
  }

  void emit(const ir::When& when) {
    emit_if(when.condition, [&] { emit(when.body); });
  }

  void emit_if(const ir::Expr& holds, const std::function<void()>& emit_branch) {
    const Id condition = expressions_.evaluate(holds);
    const Id body = builder_.new_id();
    const Id after = builder_.new_id();
    builder_.emit_effect(spv::OpSelectionMerge, {after, spv::SelectionControlMaskNone});
    builder_.emit_effect(spv::OpBranchConditional, {condition, body, after});
    builder_.start_block(body);
    cache_.enter_branch();
    emit_branch();
    cache_.leave();
    go_on_in(after);
  }

  void emit(const ir::Store& store) {
    Words values;
    for (const ir::Expr& value : store.values) values.push_back(expressions_.evaluate(value));
    memory_.store(store, values);
    cache_.stored(store.buffer);
    if (!last_early_loads_.contains(&store)) return;
    const Id subgroup = types_.integer_constant(spv::ScopeSubgroup);
    builder_.emit_effect(spv::OpControlBarrier,
                         {subgroup, subgroup, types_.integer_constant(spv::MemorySemanticsMaskNone)});
  }

  static void emit(const ir::Transfer&) { fail("Vulkan has no copy engine"); }
  static void emit(const ir::Wait&) { fail("Vulkan has nothing to wait for"); }

  void emit(const ir::Barrier&) {
    const Id group = types_.integer_constant(spv::ScopeWorkgroup);
    auto semantics = spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask;
    if (builder_.has(spv::CapabilityVulkanMemoryModel)) {
      semantics = semantics | spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask;
    }
    builder_.emit_effect(spv::OpControlBarrier, {group, group, types_.integer_constant(semantics)});
    cache_.barrier();
  }

  static void emit(const ir::Block& block) { fail("block ", block.name, " is still there; lower it to stores"); }

  void go_on_in(Id block) {
    builder_.emit_effect(spv::OpBranch, {block});
    builder_.start_block(block);
  }

  const ir::Kernel& kernel_;
  bool pins_loads_;  // with a barrier of the subgroup, which NVIDIA's compiler moves no load past
  std::set<const ir::Store*> last_early_loads_;
  Builder& builder_;
  Types& types_;
  ValueCache<Elements> cache_;
  Memory memory_;
  Expressions expressions_;
};

}  // namespace

void emit_body(const ir::Kernel& kernel, const target::Target& target, Builder& builder) {
  if (!kernel.instructions.empty()) builder.allow_matrices();
  Types types(builder);
  Statements(kernel, target, builder, types,
             read_inputs(kernel, target.has("constants256") ? 256 : 128, builder, types))
      .emit(kernel.body);
}

}  // namespace treadle::codegen::spirv
