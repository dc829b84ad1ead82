// An LLVM module under construction, over LLVM's C API, whose headers compile far faster than the C++ ones.
//
// A value is a scalar or a vector. Where operands differ in that, the scalar ones are repeated across the lanes.
// Operations on constants give constants.
#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::codegen::llvm_ir {

using Value = LLVMValueRef;
using Type = LLVMTypeRef;

// 1 for a scalar.
int lanes_of(Value value);
Type element_of(Value value);
// `element` itself for one lane.
Type vector_of(Type element, int lanes);
// `first`, `first` + 1, ...
std::vector<int> run_of(int first, int count);

class Builder {
 public:
  explicit Builder(const std::string& name);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  LLVMContextRef context() const { return context_; }
  LLVMModuleRef module() const { return module_; }
  LLVMBuilderRef raw() const { return builder_; }

  Type integer_type(int bits) const { return LLVMIntTypeInContext(context_, bits); }
  Type f32_type() const { return LLVMFloatTypeInContext(context_); }
  Type f16_type() const { return LLVMHalfTypeInContext(context_); }
  Type pointer_type(unsigned address_space = 0) const { return LLVMPointerTypeInContext(context_, address_space); }

  Value integer(int64_t value, int bits = 32) const;
  Value real(float value) const { return LLVMConstReal(f32_type(), value); }
  Value integers(const std::vector<int>& values) const;

  // Adds a function that returns nothing, and goes on at its start.
  Value begin_function(const std::string& name, std::vector<Type> parameters);
  // `position` is LLVMAttributeFunctionIndex, or counts parameters from 1.
  void add_attribute(Value function, unsigned position, std::string_view name);
  // Gives an instruction or a function a list of constants and text()s.
  void annotate(Value value, std::string_view kind, const std::vector<Value>& items);
  Value text(std::string_view text) const;
  LLVMBasicBlockRef current_block() const { return LLVMGetInsertBlock(builder_); }
  LLVMBasicBlockRef new_block();
  void continue_in(LLVMBasicBlockRef block);

  Value binary(LLVMOpcode opcode, Value a, Value b);
  // With a constant of a's element type.
  Value with_constant(LLVMOpcode opcode, Value a, int64_t constant);
  Value compare(LLVMIntPredicate predicate, Value a, Value b);
  Value compare(LLVMRealPredicate predicate, Value a, Value b);
  Value select(Value condition, Value then, Value otherwise);
  // Lane by lane.
  Value cast(LLVMOpcode opcode, Value value, Type element);
  // The same bits in as many lanes of `element` as they fill.
  Value reinterpret(Value value, Type element);
  // `overloads` are the types that LLVM spells in the intrinsic's name.
  Value intrinsic(std::string_view name, std::vector<Type> overloads, std::vector<Value> args);

  // One instruction that LLVM has no intrinsic for. It stays in order with the others, and with accesses to memory.
  Value assembly(std::string_view text, const std::string& constraints, Type result, std::vector<Value> args);

  // Leaves a vector as it is.
  Value splat(Value value, int lanes);
  Value lane(Value value, int index);
  Value with_lane(Value vector, int index, Value element);
  // Lanes of `a` and then `b`, by number.
  Value shuffle(Value a, Value b, const std::vector<int>& picks);
  // Lanes past the end of `vector` are zero. One lane comes as a scalar.
  Value slice(Value vector, int first, int count);
  // One scalar comes as it is.
  Value gather(const std::vector<Value>& scalars);
  // Of vectors of one type.
  Value concatenate(std::vector<Value> parts);

  // `count` is a scalar, or a vector that gives a vector of addresses.
  Value advance(Value address, Type element, Value count);
  Value load(Type type, Value address, int alignment);
  void store(Value value, Value address, int alignment);

 private:
  void match_lanes(Value& a, Value& b);

  LLVMContextRef context_;
  LLVMModuleRef module_;
  LLVMBuilderRef builder_;
};

}  // namespace treadle::codegen::llvm_ir
