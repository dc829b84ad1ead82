#include "codegen/llvm/gpu.h"

#include <algorithm>
#include <numbers>

#include "support/error.h"

namespace treadle::codegen::llvm_ir {
namespace {

Value with_flags(Value result, LLVMFastMathFlags flags) {
  if (LLVMIsAInstruction(result) != nullptr) LLVMSetFastMathFlags(result, flags);
  return result;
}

}  // namespace

Value Gpu::half_to_float(Value half) {
  return build().cast(LLVMFPExt, build().reinterpret(half, build().f16_type()), build().f32_type());
}

Value Gpu::float_to_half(Value value) {
  return build().reinterpret(build().cast(LLVMFPTrunc, value, build().f16_type()), build().integer_type(16));
}

Value Gpu::floats_to_halves(Value low, Value high) {
  Builder& b = build();
  return b.reinterpret(b.cast(LLVMFPTrunc, b.gather({low, high}), b.f16_type()), b.integer_type(32));
}

Value Gpu::approximate(std::string_view intrinsic, Value value) {
  return build().intrinsic(intrinsic, std::vector<Type>(vendor_.overloads_floats ? 1 : 0, build().f32_type()), {value});
}

Value Gpu::divide(Value a, Value b) {
  const bool is_constant = LLVMIsConstant(b) != 0;
  Value inverse = is_constant ? build().binary(LLVMFDiv, build().real(1), b) : approximate(vendor_.reciprocal, b);
  return with_flags(build().binary(LLVMFMul, a, inverse), LLVMFastMathAllowContract);
}

Value Gpu::exp(Value value) {
  return approximate(vendor_.exp2, build().binary(LLVMFMul, value, build().real(std::numbers::log2e_v<float>)));
}

// The flags spare AMD an instruction that quiets each operand.
Value Gpu::extreme(bool is_min, Value a, Value b) {
  return with_flags(build().intrinsic(is_min ? "llvm.minnum" : "llvm.maxnum", {build().f32_type()}, {a, b}),
                    LLVMFastMathNoNaNs | LLVMFastMathNoSignedZeros);
}

Value Gpu::round(Value value) { return build().intrinsic("llvm.roundeven", {build().f32_type()}, {value}); }

Value Gpu::fma(Value a, Value b, Value c) { return build().intrinsic("llvm.fma", {build().f32_type()}, {a, b, c}); }

Value Gpu::matrix_operand(MatrixIntrinsic::Operand operand, const std::vector<Value>& words) {
  Builder& b = build();
  switch (operand) {
    case MatrixIntrinsic::Operand::kHalves: return b.reinterpret(b.gather(words), b.f16_type());
    case MatrixIntrinsic::Operand::kShorts: return b.reinterpret(b.gather(words), b.integer_type(16));
    case MatrixIntrinsic::Operand::kLong: return b.reinterpret(b.gather(words), b.integer_type(64));
    default: return b.gather(words);
  }
}

std::vector<Value> Gpu::multiply_matrices(const ir::MatrixInstruction& instruction, std::span<const Value> registers) {
  const auto row = std::ranges::find(vendor_.matrices, instruction.name, &MatrixIntrinsic::row);
  if (row == vendor_.matrices.end() || !target_.has(instruction.feature)) {
    fail("it has no instruction ", instruction.name);
  }
  const auto take = [&](int64_t count) {
    if (count > std::ssize(registers)) fail(instruction.name, " is given too few registers");
    std::vector<Value> taken(registers.begin(), registers.begin() + count);
    registers = registers.subspan(count);
    return taken;
  };
  const std::vector<Value> a = take(instruction.words(instruction.a));
  const std::vector<Value> b = take(instruction.words(instruction.b));
  std::vector<Value> sums = take(instruction.c.size());

  std::vector<Value> args;
  for (const char letter : row->arguments) {
    switch (letter) {
      case 'a':
      case 'b': args.push_back(matrix_operand(row->operand, letter == 'a' ? a : b)); break;
      case 'A':
      case 'B':
        for (Value word : letter == 'A' ? a : b) args.push_back(matrix_operand(row->operand, {word}));
        break;
      case 'c': args.push_back(build().gather(sums)); break;
      case 'C': args.insert(args.end(), sums.begin(), sums.end()); break;
      default: args.push_back(build().integer(letter == 't' ? 1 : 0, letter == '0' ? 32 : 1));
    }
  }
  std::vector<Type> overloads;
  if (row->is_overloaded) {
    overloads = {LLVMTypeOf(args[row->arguments.find('c')]), LLVMTypeOf(args[row->arguments.find('a')])};
  }
  Value result = build().intrinsic(row->name, overloads, args);
  for (int i = 0; i < std::ssize(sums); ++i) {
    sums[i] = lanes_of(result) > 1 ? build().lane(result, i) : LLVMBuildExtractValue(build().raw(), result, i, "");
  }
  return sums;
}

}  // namespace treadle::codegen::llvm_ir
