// The operations whose best form depends on the processor.
//
// This class spells the float operations in plain arithmetic, which any processor runs without a library. A subclass
// replaces those that it has instructions for. Operands are scalars or vectors.
#pragma once

#include <functional>

#include "codegen/llvm/builder.h"

namespace treadle::codegen::llvm_ir {

// The operands of an ir::Op::kDot.
struct DotProduct {
  struct Words {
    Value unsigned_bytes;
    Value signed_bytes;
  };
  int pairs = 0;
  int64_t unsigned_bound = 255;
  // Emits a pair. Asking for each just before its use keeps few registers live.
  std::function<Words(int pair)> words;
};

class InstructionSet {
 public:
  explicit InstructionSet(Builder& builder) : build_(builder) {}
  virtual ~InstructionSet() = default;

  // Halves are passed as i16.
  virtual Value half_to_float(Value half);
  virtual Value float_to_half(Value value);
  // As one i32.
  virtual Value floats_to_halves(Value low, Value high);
  virtual Value divide(Value a, Value b);
  virtual Value square_root(Value value);
  virtual Value exp(Value value);
  virtual Value extreme(bool is_min, Value a, Value b);
  virtual Value round(Value value);
  // The operands have equally many lanes.
  virtual Value fma(Value a, Value b, Value c);
  // `sum` plus the product. Scalars and vectors may mix.
  virtual Value add_dot(Value sum, const DotProduct& dot) = 0;
  virtual void barrier() = 0;

 protected:
  Builder& build() const { return build_; }

 private:
  Builder& build_;
};

}  // namespace treadle::codegen::llvm_ir
