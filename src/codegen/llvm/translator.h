// Turns the body of a per-lane kernel into LLVM instructions. It knows no processor and no calling convention:
// its user opens a function, says where buffers and variables are, and supplies an InstructionSet.
//
// A vector loop runs its body once, for all lanes together and a statement at a time:
//
//   - A value that does not depend on the loop's variable stays a scalar. So does a store of one to one place.
//   - A When whose condition differs between lanes masks the loads and stores under it.
//   - kLaneReduce combines all the lanes into a scalar, and may not stand under such a When.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/llvm/memory.h"
#include "codegen/value_cache.h"

namespace treadle::codegen::llvm_ir {

class Translator {
 public:
  // The builder must be in the first block of a function.
  Translator(Builder& builder, InstructionSet& instructions, const ir::Kernel& kernel);

  void place_buffer(const std::string& name, Value address) { memory_.place(name, address); }
  void set_variable(const std::string& name, Value value);

  void emit(const ir::Body& body);
  // Runs `loop.body` with its variable going from `first` up to `end`, whatever `loop.extent` says.
  void emit_range(const ir::Loop& loop, Value first, Value end);

 private:
  struct Variable {
    Value value = nullptr;
    Value wide = nullptr;  // as an i64, for addresses; null for the lane variable
  };

  // translate_statements.cpp
  void emit_loop(const ir::Loop& loop);
  void emit_vector_loop(const ir::Loop& loop);
  void emit_when(const ir::When& when);
  void emit_store(const ir::Store& store);
  void emit_if(Value condition, const std::function<void()>& then);
  Access access_to(const std::string& buffer, ir::Type type, const ir::Expr& index, int64_t offset);

  // translate_expressions.cpp
  const Variable& variable(const std::string& name) const;
  Value value_of(const ir::Expr& expr);
  Value translate(const ir::Expr& expr);
  Value integer_operation(const ir::Node& node, const std::vector<Value>& args);
  Value float_operation(const ir::Node& node, const std::vector<Value>& args);
  Value conversion(const ir::Node& node, const std::vector<Value>& args);
  Value divide(const ir::Node& node, Value dividend, Value divisor);
  Value combine(ir::Reducer reducer, Value a, Value b);
  Value reduce_lanes(const ir::Node& node);
  bool adds_a_dot(const ir::Expr& expr);
  Value sum_with_dots(const ir::Expr& expr);

  Builder& build_;
  InstructionSet& instructions_;
  Memory memory_;
  ValueCache<Value> cache_;
  std::unordered_map<std::string, Variable> variables_;
  std::unordered_map<ir::ExprId, bool, ir::ExprId::Hash> adds_a_dot_;
  int lanes_ = 0;         // of the vector loop; 0 outside one
  Value mask_ = nullptr;  // null while all lanes run
};

}  // namespace treadle::codegen::llvm_ir
