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

// The operands of an ir::Op::kDot whose lanes are a tile: lane 4 * token + row has that row's unsigned bytes and that
// token's signed ones.
struct DotTile {
  static constexpr int kRows = 4;
  static constexpr int kLanes = 2 * kRows;
  int pairs = 0;
  std::function<Value(int pair)> unsigned_words;  // one for each row
  std::function<Value(int pair, int token)> signed_word;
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
  // As add_dot, or null if no instruction gains from the tile.
  virtual Value add_tile_of_dots(Value /*sum*/, const DotTile& /*tile*/) { return nullptr; }
  virtual void barrier() = 0;

 protected:
  Builder& build() const { return build_; }
  // For a processor that converts halves itself.
  Value convert_half(Value half);
  Value convert_to_half(Value value);

 private:
  Builder& build_;
};

}  // namespace treadle::codegen::llvm_ir
