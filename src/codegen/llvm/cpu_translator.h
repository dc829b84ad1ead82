// On a CPU, lanes are those of a vector loop. It runs its body once, for all lanes together and a statement at a time:
//
//   - A value that does not depend on the loop's variable stays a scalar. So does a store of one to one place.
//   - A When whose condition differs between lanes masks the loads and stores under it.
//   - kLaneReduce combines all the lanes into a scalar, and may not stand under such a When.
//   - A kDot whose lanes are a DotTile may become a matrix instruction.
#pragma once

#include "codegen/llvm/memory.h"
#include "codegen/llvm/translator.h"

namespace treadle::codegen::llvm_ir {

class CpuTranslator final : public Translator {
 public:
  // The builder must be in the first block of a function.
  CpuTranslator(Builder& builder, InstructionSet& instructions, const ir::Kernel& kernel);

  void place_buffer(const std::string& name, Value address) { memory_.place(name, address); }

 private:
  Value read(const ir::Expr& load) override;
  void write(const ir::Store& store, const std::vector<Value>& values) override;
  Value reduce_lanes(const ir::Node& node) override;
  Value multiply_matrices(const ir::Node& node) override;
  Value add_dot(Value sum, const ir::Node& dot) override;
  void emit_loop(const ir::Loop& loop) override;
  void emit_when(const ir::When& when) override;

  void emit_vector_loop(const ir::Loop& loop);
  ir::Expr in_lane(const ir::Expr& expr, int lane) const;
  bool is_tile(const ir::Node& dot) const;
  Access access_to(const std::string& buffer, ir::Type type, const ir::Expr& index, int64_t offset);

  Memory memory_;
  std::string lane_variable_;
  int lanes_ = 0;         // of the vector loop; 0 outside one
  Value mask_ = nullptr;  // null while all lanes run
};

}  // namespace treadle::codegen::llvm_ir
