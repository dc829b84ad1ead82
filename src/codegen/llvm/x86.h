// x86-64, from its baseline up to AVX-512 VNNI.
#pragma once

#include <string_view>
#include <vector>

#include "codegen/llvm/instruction_set.h"
#include "codegen/llvm/machine_code.h"
#include "target/target.h"

namespace treadle::codegen::llvm_ir {

Machine x86_machine(const target::Target& target);

class X86 final : public InstructionSet {
 public:
  X86(Builder& builder, const target::Target& target);

  Value half_to_float(Value half) override;
  Value float_to_half(Value value) override;
  Value round(Value value) override;
  Value fma(Value a, Value b, Value c) override;
  Value add_dot(Value sum, const DotProduct& dot) override;
  // A group is one thread.
  void barrier() override {}

 private:
  // An instruction's intrinsics for 128, 256 and 512 bits.
  struct Widths {
    std::string_view xmm, ymm, zmm;
  };

  // Runs an instruction on vectors of any number of 32-bit words, a register at a time. `operand` is the element
  // type that it takes; its operands and result are passed as words.
  Value apply(const Widths& instruction, Type operand, const std::vector<Value>& args);
  Value multiply_bytes(Value unsigned_bytes, Value signed_bytes);
  Value multiply_shorts(Value a, Value b);

  Value add_dot_by_vnni(Value sum, const DotProduct& dot);
  Value add_dot_by_bytes(Value sum, const DotProduct& dot, int pairs_in_a_short);
  Value add_dot_by_shorts(Value sum, const DotProduct& dot);

  const target::Target& target_;
  int integer_lanes_;  // of the widest register that has byte and short arithmetic
  bool has_vnni_;
};

}  // namespace treadle::codegen::llvm_ir
