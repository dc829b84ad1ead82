// 64-bit Arm: NEON, and its dotprod and i8mm extensions.
#pragma once

#include <vector>

#include "codegen/llvm/instruction_set.h"
#include "codegen/llvm/machine_code.h"
#include "target/target.h"

namespace treadle::codegen::llvm_ir {

Machine aarch64_machine(const target::Target& target);

class Aarch64 final : public InstructionSet {
 public:
  Aarch64(Builder& builder, const target::Target& target);

  Value half_to_float(Value half) override;
  Value float_to_half(Value value) override;
  Value round(Value value) override;
  Value fma(Value a, Value b, Value c) override;
  Value add_dot(Value sum, const DotProduct& dot) override;
  Value add_tile_of_dots(Value sum, const DotTile& tile) override;
  // A group is one thread.
  void barrier() override {}

 private:
  // These take and give one register of words.
  Value multiply_add(const char* instruction, Value sum, Value a, Value b);
  Value add_words(Value sum, Value unsigned_bytes, Value signed_bytes, int64_t unsigned_bound);

  bool has_dot_;
  bool has_i8mm_;
};

}  // namespace treadle::codegen::llvm_ir
