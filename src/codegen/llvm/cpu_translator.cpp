#include "codegen/llvm/cpu_translator.h"

#include <algorithm>
#include <bit>

#include "ir/linear.h"
#include "ir/rewrite.h"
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
  lane_variable_ = loop.name();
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

ir::Expr CpuTranslator::in_lane(const ir::Expr& expr, int lane) const {
  return substitute(expr, {{lane_variable_, lane}});
}

// Under a mask, the lane that would load a token's word for the others may be idle.
bool CpuTranslator::is_tile(const ir::Node& dot) const {
  if (lanes_ != DotTile::kLanes || mask_ != nullptr) return false;
  for (size_t i = 0; i < dot.args.size(); ++i) {
    for (int lane = DotTile::kLanes - 1; lane > 0; --lane) {
      const int row = lane % DotTile::kRows;
      if (in_lane(dot.args[i], lane)->id != in_lane(dot.args[i], i % 2 == 0 ? row : lane - row)->id) return false;
    }
  }
  return true;
}

Value CpuTranslator::add_dot(Value sum, const ir::Node& dot) {
  const auto unsigned_words = [&](size_t pair) {
    return build().slice(build().splat(value_of(dot.args[2 * pair]), lanes_), 0, DotTile::kRows);
  };
  const auto signed_word = [&](size_t pair, int token) {
    return value_of(in_lane(dot.args[2 * pair + 1], token * DotTile::kRows));
  };
  const DotTile tile{static_cast<int>(dot.args.size() / 2), unsigned_words, signed_word};
  Value tiled = is_tile(dot) ? instructions().add_tile_of_dots(sum, tile) : nullptr;
  return tiled != nullptr ? tiled : Translator::add_dot(sum, dot);
}

Value CpuTranslator::multiply_matrices(const ir::Node& node) { fail("a CPU has no instruction ", node.name); }

}  // namespace treadle::codegen::llvm_ir
