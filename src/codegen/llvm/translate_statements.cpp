#include <array>
#include <utility>

#include "codegen/llvm/translator.h"
#include "ir/linear.h"
#include "support/error.h"

namespace treadle::codegen::llvm_ir {

Translator::Translator(Builder& builder, InstructionSet& instructions, const ir::Kernel& kernel)
    : build_(builder), instructions_(instructions), memory_(builder, instructions, kernel), cache_(kernel) {}

void Translator::set_variable(const std::string& name, Value value) {
  variables_[name] = {value, lanes_of(value) == 1 ? build_.cast(LLVMSExt, value, build_.integer_type(64)) : nullptr};
}

void Translator::emit(const ir::Body& body) {
  for (const ir::Statement& statement : body) {
    if (const auto* loop = statement.as<ir::Loop>()) {
      emit_loop(*loop);
    } else if (const auto* when = statement.as<ir::When>()) {
      emit_when(*when);
    } else if (const auto* store = statement.as<ir::Store>()) {
      emit_store(*store);
    } else if (const auto* block = statement.as<ir::Block>()) {
      fail("block ", block->name, " has not been lowered to stores");
    } else {
      instructions_.barrier();
      cache_.barrier();
    }
  }
}

void Translator::emit_if(Value condition, const std::function<void()>& then) {
  LLVMBasicBlockRef taken = build_.new_block();
  LLVMBasicBlockRef after = build_.new_block();
  LLVMBuildCondBr(build_.raw(), condition, taken, after);
  build_.continue_in(taken);
  then();
  LLVMBuildBr(build_.raw(), after);
  build_.continue_in(after);
}

void Translator::emit_loop(const ir::Loop& loop) {
  if (lanes_ != 0) fail("loop ", loop.name(), " is inside a vector loop, which must be innermost");
  if (loop.kind == ir::LoopKind::kVector) {
    emit_vector_loop(loop);
  } else if (loop.kind == ir::LoopKind::kSerial) {
    emit_range(loop, build_.integer(0), value_of(loop.extent));
  } else {
    fail("loop ", loop.name(), " has not been lowered to a serial or a vector loop");
  }
}

// Counts in 64 bits, as addresses do, and tests at the bottom.
void Translator::emit_range(const ir::Loop& loop, Value first, Value end) {
  emit_if(build_.compare(LLVMIntSLT, first, end), [&] {
    Type wide = build_.integer_type(64);
    Value start = build_.cast(LLVMSExt, first, wide);
    Value limit = build_.cast(LLVMSExt, end, wide);
    LLVMBasicBlockRef before = build_.current_block();
    LLVMBasicBlockRef top = build_.new_block();
    LLVMBuildBr(build_.raw(), top);
    build_.continue_in(top);

    Value counter = LLVMBuildPhi(build_.raw(), wide, "");
    variables_[loop.name()] = {build_.cast(LLVMTrunc, counter, build_.integer_type(32)), counter};
    cache_.enter_loop(loop);
    emit(loop.body);
    cache_.leave();
    variables_.erase(loop.name());

    Value next = LLVMBuildNSWAdd(build_.raw(), counter, build_.integer(1, 64), "");
    std::array values = {start, next};
    std::array sources = {before, build_.current_block()};
    LLVMAddIncoming(counter, values.data(), sources.data(), values.size());
    LLVMBasicBlockRef after = build_.new_block();
    LLVMBuildCondBr(build_.raw(), build_.compare(LLVMIntNE, next, limit), top, after);
    build_.continue_in(after);
  });
}

void Translator::emit_vector_loop(const ir::Loop& loop) {
  const std::optional<int64_t> extent = ir::as_integer(loop.extent);
  if (!extent || *extent < 1) fail("vector loop ", loop.name(), " needs a constant, positive extent");
  lanes_ = static_cast<int>(*extent);
  set_variable(loop.name(), lanes_ == 1 ? build_.integer(0) : build_.integers(run_of(0, lanes_)));
  cache_.enter_branch();
  emit(loop.body);
  cache_.leave();
  variables_.erase(loop.name());
  lanes_ = 0;
}

// A mask with no lane set skips the body, so that the scalar loads and stores in it need no mask.
void Translator::emit_when(const ir::When& when) {
  Value condition = value_of(when.condition);
  Value outer_mask = mask_;
  if (lanes_of(condition) > 1) {
    mask_ = outer_mask == nullptr ? condition : build_.binary(LLVMAnd, outer_mask, condition);
    condition = build_.intrinsic("llvm.vector.reduce.or", {LLVMTypeOf(mask_)}, {mask_});
  }
  cache_.enter_branch();
  emit_if(condition, [&] { emit(when.body); });
  cache_.leave();
  mask_ = outer_mask;
}

void Translator::emit_store(const ir::Store& store) {
  std::vector<Value> values;
  values.reserve(store.values.size());
  for (const ir::Expr& value : store.values) values.push_back(value_of(value));
  Access access = access_to(store.buffer, store.type, store.index, 0);
  for (Value value : values) {
    memory_.store(access, value);
    ++access.constant;
  }
  cache_.stored(store.buffer);
}

// The terms are widened before they are added. A 32-bit sum could wrap, so LLVM could not move its parts into the
// address.
Access Translator::access_to(const std::string& buffer, ir::Type type, const ir::Expr& index, int64_t offset) {
  const ir::Linear linear = ir::linear_form(index);
  Access access{.buffer = buffer, .type = type, .constant = linear.constant + offset, .mask = mask_};
  const auto add_term = [this](Value& sum, Value atom, int64_t coefficient) {
    Value term = coefficient == 1 ? atom : build_.with_constant(LLVMMul, atom, coefficient);
    sum = sum == nullptr ? term : build_.binary(LLVMAdd, sum, term);
  };
  for (const auto& [atom, coefficient] : linear.terms) {
    Value value = value_of(atom);
    if (lanes_of(value) > 1) {
      add_term(access.varying, value, coefficient);
      continue;
    }
    const bool is_variable = atom->op == ir::Op::kVariable;
    add_term(access.uniform,
             is_variable ? variable(atom->name).wide : build_.cast(LLVMSExt, value, build_.integer_type(64)),
             coefficient);
    access.uniform_key += atom->id.low * static_cast<uint64_t>(coefficient);
  }
  return access;
}

}  // namespace treadle::codegen::llvm_ir
