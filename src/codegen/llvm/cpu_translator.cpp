#include "codegen/llvm/cpu_translator.h"

#include <algorithm>
#include <bit>

#include "ir/linear.h"
#include "support/error.h"

namespace treadle::codegen::llvm_ir {

CpuTranslator::CpuTranslator(Builder& builder, InstructionSet& instructions, const ir::Kernel& kernel)
    : Translator(builder, instructions, kernel, 64), memory_(builder, instructions, kernel) {}

void CpuTranslator::emit_loop(const ir::Loop& loop) {
  if (lanes_ != 0) fail("loop ", loop.name(), " is inside a vector loop, which must be innermost");
  if (loop.kind == ir::LoopKind::kVector) {
    emit_vector_loop(loop);
  } else {
    Translator::emit_loop(loop);
  }
}

void CpuTranslator::emit_vector_loop(const ir::Loop& loop) {
  const std::optional<int64_t> extent = ir::as_integer(loop.extent);
  if (!extent || *extent < 1) fail("vector loop ", loop.name(), " needs a constant, positive extent");
  lanes_ = static_cast<int>(*extent);
  set_variable(loop.name(), lanes_ == 1 ? build().integer(0) : build().integers(run_of(0, lanes_)));
  cache().enter_branch();
  emit(loop.body);
  cache().leave();
  forget_variable(loop.name());
  lanes_ = 0;
}

// A mask with no lane set skips the body, so that the scalar loads and stores in it need no mask.
void CpuTranslator::emit_when(const ir::When& when) {
  Value condition = value_of(when.condition);
  Value outer_mask = mask_;
  if (lanes_of(condition) > 1) {
    mask_ = outer_mask == nullptr ? condition : build().binary(LLVMAnd, outer_mask, condition);
    condition = build().intrinsic("llvm.vector.reduce.or", {LLVMTypeOf(mask_)}, {mask_});
  }
  emit_branch(condition, when.body);
  mask_ = outer_mask;
}

Value CpuTranslator::read(const ir::Expr& load) {
  return memory_.load(access_to(load->name, load->stored, load->args[0], load->width > 1 ? load->integer : 0));
}

void CpuTranslator::write(const ir::Store& store, const std::vector<Value>& values) {
  Access access = access_to(store.buffer, store.type, store.index, 0);
  for (Value value : values) {
    memory_.store(access, value);
    ++access.constant;
  }
}

// The terms are widened before they are added. A 32-bit sum could wrap, so LLVM could not move its parts into the
// address.
Access CpuTranslator::access_to(const std::string& buffer, ir::Type type, const ir::Expr& index, int64_t offset) {
  const ir::Linear linear = ir::linear_form(index);
  Access access{.buffer = buffer, .type = type, .constant = linear.constant + offset, .mask = mask_};
  const auto add_term = [this](Value& sum, Value atom, int64_t coefficient) {
    Value term = coefficient == 1 ? atom : build().with_constant(LLVMMul, atom, coefficient);
    sum = sum == nullptr ? term : build().binary(LLVMAdd, sum, term);
  };
  for (const auto& [atom, coefficient] : linear.terms) {
    Value value = value_of(atom);
    if (lanes_of(value) > 1) {
      add_term(access.varying, value, coefficient);
      continue;
    }
    const bool is_variable = atom->op == ir::Op::kVariable;
    add_term(access.uniform,
             is_variable ? variable(atom->name).wide : build().cast(LLVMSExt, value, build().integer_type(64)),
             coefficient);
    access.uniform_key += atom->id.low * static_cast<uint64_t>(coefficient);
  }
  return access;
}

Value CpuTranslator::reduce_lanes(const ir::Node& node) {
  if (node.width != lanes_ || node.integer != 1) {
    fail("a reduction over ", node.width, " lanes of stride ", node.integer,
         " must have stride 1 and stand in a vector loop of that extent");
  }
  if (mask_ != nullptr) fail("all lanes take part in a reduction, so it cannot stand under a condition on the lane");
  Value value = build().splat(value_of(node.args[0]), lanes_);
  int width = static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes_)));
  if (width != lanes_) {
    std::vector<int> picks = run_of(0, width);
    std::fill(picks.begin() + lanes_, picks.end(), lanes_);
    value = build().shuffle(value, build().splat(value_of(ir::identity_of(node.reducer, node.type)), lanes_), picks);
  }
  for (width /= 2; width > 0; width /= 2) {
    Value low = build().slice(value, 0, width);
    value = combine(node.reducer, low, build().slice(value, width, width));
  }
  return value;
}

Value CpuTranslator::multiply_matrices(const ir::Node& node) { fail("a CPU has no instruction ", node.name); }

}  // namespace treadle::codegen::llvm_ir
