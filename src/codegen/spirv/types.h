// Types and constants, each declared once. Integers carry no sign, since each instruction says how it reads them.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "codegen/spirv/builder.h"
#include "ir/expr.h"
#include "ir/matrix.h"

namespace treadle::codegen::spirv {

class Types {
 public:
  explicit Types(Builder& builder) : builder_(builder) {}

  Id boolean() { return type(spv::OpTypeBool, {}); }
  Id integer(uint32_t bits = 32) { return type(spv::OpTypeInt, {bits, 0}); }
  Id real() { return type(spv::OpTypeFloat, {32}); }
  // Arithmetic on it rounds to nearest even.
  Id half();
  // `operand` is 0 for a, 1 for b and 2 for c. Throws unless the instruction is a cooperative one.
  Id tile(const ir::MatrixInstruction& instruction, int64_t operand);
  // For kBool, kI32 and kF32.
  Id of(ir::Type value_type);
  // With a width of 1, the element itself.
  Id vector(Id element, uint32_t width) { return width == 1 ? element : type(spv::OpTypeVector, {element, width}); }
  Id array(Id element, uint32_t length) { return type(spv::OpTypeArray, {element, integer_constant(length)}); }
  Id pointer(spv::StorageClass storage, Id pointee) { return type(spv::OpTypePointer, {storage, pointee}); }

  // Global memory seen as an array: a pointer to a block that holds only the array, and a pointer to an element.
  struct ArrayView {
    Id block_pointer = 0;
    Id element_pointer = 0;
  };
  ArrayView array_view(Id element, uint32_t element_bytes, bool read_only);

  Id boolean_constant(bool value) {
    return constant(value ? spv::OpConstantTrue : spv::OpConstantFalse, boolean(), {});
  }
  // Keeps the low 32 bits.
  Id integer_constant(int64_t value) { return constant(spv::OpConstant, integer(), {static_cast<uint32_t>(value)}); }
  Id real_constant(float value);

 private:
  Id type(spv::Op op, Words operands);
  Id constant(spv::Op op, Id of_type, const Words& operands);

  Builder& builder_;
  std::map<std::pair<spv::Op, Words>, Id> declared_;
  std::map<std::pair<Id, bool>, ArrayView> views_;
};

}  // namespace treadle::codegen::spirv
