#include "codegen/llvm/instruction_set.h"

#include <bit>

#include "support/error.h"

namespace treadle::codegen::llvm_ir {
namespace {

// A half has 13 fewer bits of fraction than a float, and its exponent's bias is 112 less.
constexpr int kDroppedBits = 13;
constexpr int64_t kBiasDifference = int64_t{112} << 23;
constexpr int64_t kHalfSign = 0x8000;
constexpr int64_t kHalfInfinity = 0x7C00;
constexpr int64_t kHalfNan = 0x7E00;
constexpr int64_t kSmallestNormalHalf = 0x0400;
constexpr int64_t kFloatInfinity = 0x7F800000;

constexpr int64_t bits_of(float value) { return std::bit_cast<int32_t>(value); }

}  // namespace

// No float here is denormal, since kernels run with those flushed to zero.
Value InstructionSet::half_to_float(Value half) {
  Builder& b = build_;
  Value bits = b.cast(LLVMZExt, half, b.integer_type(32));
  Value magnitude = b.with_constant(LLVMAnd, bits, kHalfSign - 1);
  Value shifted = b.with_constant(LLVMShl, magnitude, kDroppedBits);
  Value tiny = b.binary(LLVMFMul, b.cast(LLVMSIToFP, magnitude, b.f32_type()), b.real(0x1p-24F));

  Value result = b.with_constant(LLVMAdd, shifted, kBiasDifference);
  Value is_tiny = b.compare(LLVMIntSLT, magnitude, b.integer(kSmallestNormalHalf));
  result = b.select(is_tiny, b.reinterpret(tiny, b.integer_type(32)), result);
  Value is_finite = b.compare(LLVMIntSLT, magnitude, b.integer(kHalfInfinity));
  result = b.select(is_finite, result, b.with_constant(LLVMOr, shifted, kFloatInfinity));
  Value sign = b.with_constant(LLVMShl, b.with_constant(LLVMAnd, bits, kHalfSign), 16);
  return b.reinterpret(b.binary(LLVMOr, result, sign), b.f32_type());
}

Value InstructionSet::float_to_half(Value value) {
  Builder& b = build_;
  Value bits = b.reinterpret(value, b.integer_type(32));
  Value magnitude = b.with_constant(LLVMAnd, bits, INT32_MAX);
  const auto is_below = [&](int64_t limit) { return b.compare(LLVMIntSLT, magnitude, b.integer(limit)); };

  Value odd = b.with_constant(LLVMAnd, b.with_constant(LLVMLShr, magnitude, kDroppedBits), 1);
  Value rounded = b.with_constant(LLVMAdd, b.binary(LLVMAdd, magnitude, odd), 0xFFF - kBiasDifference);
  Value result = b.with_constant(LLVMLShr, rounded, kDroppedBits);
  // Floats from 0.5 to 1 are as far apart as denormal halves, so this sum does the rounding.
  Value tiny = b.binary(LLVMFAdd, b.reinterpret(magnitude, b.f32_type()), b.real(0.5F));
  tiny = b.with_constant(LLVMSub, b.reinterpret(tiny, b.integer_type(32)), bits_of(0.5F));
  result = b.select(is_below(bits_of(0x1p-14F)), tiny, result);
  Value huge = b.select(is_below(kFloatInfinity + 1), b.integer(kHalfInfinity), b.integer(kHalfNan));
  result = b.select(is_below(bits_of(0x1p16F)), result, huge);
  Value sign = b.with_constant(LLVMAnd, b.with_constant(LLVMLShr, bits, 16), kHalfSign);
  return b.cast(LLVMTrunc, b.binary(LLVMOr, result, sign), b.integer_type(16));
}

Value InstructionSet::convert_half(Value half) {
  return build_.cast(LLVMFPExt, build_.reinterpret(half, build_.f16_type()), build_.f32_type());
}

Value InstructionSet::convert_to_half(Value value) {
  return build_.reinterpret(build_.cast(LLVMFPTrunc, value, build_.f16_type()), build_.integer_type(16));
}

Value InstructionSet::floats_to_halves(Value low, Value high) {
  const auto bits = [&](Value value) { return build_.cast(LLVMZExt, float_to_half(value), build_.integer_type(32)); };
  Value low_bits = bits(low);
  return build_.binary(LLVMOr, low_bits, build_.with_constant(LLVMShl, bits(high), 16));
}

Value InstructionSet::divide(Value a, Value b) { return build_.binary(LLVMFDiv, a, b); }

Value InstructionSet::square_root(Value value) { return build_.intrinsic("llvm.sqrt", {LLVMTypeOf(value)}, {value}); }

Value InstructionSet::exp(Value /*value*/) { fail("exp would need a library; lowering must expand it"); }

// On x86, a comparison and a select are one instruction, where LLVM's own minimum pays for its rules about NaN.
Value InstructionSet::extreme(bool is_min, Value a, Value b) {
  return build_.select(build_.compare(is_min ? LLVMRealOLT : LLVMRealOGT, a, b), a, b);
}

// From 2^23 up, floats have no fraction.
Value InstructionSet::round(Value value) {
  Builder& b = build_;
  Type type = LLVMTypeOf(value);
  Value limit = b.real(0x1p23F);
  Value magnitude = b.intrinsic("llvm.fabs", {type}, {value});
  Value rounded = b.binary(LLVMFSub, b.binary(LLVMFAdd, magnitude, limit), limit);
  rounded = b.intrinsic("llvm.copysign", {type}, {rounded, value});
  return b.select(b.compare(LLVMRealOLT, magnitude, limit), rounded, value);
}

// A product of floats is exact as a double.
Value InstructionSet::fma(Value a, Value b, Value c) {
  const auto widen = [&](Value value) {
    return build_.cast(LLVMFPExt, value, LLVMDoubleTypeInContext(build_.context()));
  };
  Value product = build_.binary(LLVMFMul, widen(a), widen(b));
  return build_.cast(LLVMFPTrunc, build_.binary(LLVMFAdd, product, widen(c)), build_.f32_type());
}

}  // namespace treadle::codegen::llvm_ir
