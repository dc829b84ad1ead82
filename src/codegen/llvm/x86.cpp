#include "codegen/llvm/x86.h"

#include <algorithm>
#include <array>
#include <bit>

#include "support/text.h"

namespace treadle::codegen::llvm_ir {
namespace {

constexpr std::array kFeatures = {"avx2",     "fma",      "f16c",     "avxvnni",   "avx512f",
                                  "avx512bw", "avx512dq", "avx512vl", "avx512vnni"};

bool uses_512_bits(const target::Target& target) { return target.has("avx512f") && target.vector_lanes >= 16; }

int integer_lanes_of(const target::Target& target) {
  if (uses_512_bits(target) && target.has("avx512bw")) return 16;
  return target.has("avx2") ? 8 : 4;
}

bool has_vnni(const target::Target& target) {
  if (target.has("avx512vnni") && target.has("avx512vl")) return true;
  return target.has("avxvnni") && integer_lanes_of(target) == 8;
}

}  // namespace

Machine x86_machine(const target::Target& target) {
  std::vector<std::string> features;
  for (const char* feature : kFeatures) {
    if (target.has(feature)) features.push_back(cat('+', feature));
  }
  const std::string width = uses_512_bits(target) ? "512" : "256";
  return {.triple = "x86_64-unknown-linux-gnu",
          .processor = "x86-64",
          .features = join(features, ","),
          .attributes = {{"tune-cpu", "generic"}, {"prefer-vector-width", width}, {"min-legal-vector-width", width}}};
}

X86::X86(Builder& builder, const target::Target& target)
    : InstructionSet(builder), target_(target), integer_lanes_(integer_lanes_of(target)), has_vnni_(has_vnni(target)) {}

Value X86::half_to_float(Value half) {
  return target_.has("f16c") ? convert_half(half) : InstructionSet::half_to_float(half);
}

Value X86::float_to_half(Value value) {
  return target_.has("f16c") ? convert_to_half(value) : InstructionSet::float_to_half(value);
}

Value X86::round(Value value) {
  if (!target_.has("avx2")) return InstructionSet::round(value);
  return build().intrinsic("llvm.roundeven", {LLVMTypeOf(value)}, {value});
}

Value X86::fma(Value a, Value b, Value c) {
  if (!target_.has("fma")) return InstructionSet::fma(a, b, c);
  return build().intrinsic("llvm.fma", {LLVMTypeOf(a)}, {a, b, c});
}

Value X86::apply(const Widths& instruction, Type operand, const std::vector<Value>& args) {
  Builder& b = build();
  int lanes = 1;
  for (Value arg : args) lanes = std::max(lanes, lanes_of(arg));
  const int step = std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(lanes))), 4, integer_lanes_);
  const std::string_view name = step == 4 ? instruction.xmm : step == 8 ? instruction.ymm : instruction.zmm;

  std::vector<Value> results;
  for (int first = 0; first < lanes; first += step) {
    std::vector<Value> parts;
    parts.reserve(args.size());
    for (Value arg : args) {
      parts.push_back(b.reinterpret(lanes_of(arg) == 1 ? b.splat(arg, step) : b.slice(arg, first, step), operand));
    }
    results.push_back(b.reinterpret(b.intrinsic(name, {}, parts), b.integer_type(32)));
  }
  return b.slice(b.concatenate(results), 0, lanes);
}

// Each short of the result is the sum of two products, and saturates.
Value X86::multiply_bytes(Value unsigned_bytes, Value signed_bytes) {
  return apply({"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"},
               build().integer_type(8), {unsigned_bytes, signed_bytes});
}

// Each word of the result is the sum of two products.
Value X86::multiply_shorts(Value a, Value b) {
  return apply({"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"},
               build().integer_type(16), {a, b});
}

Value X86::add_dot(Value sum, const DotProduct& dot) {
  if (has_vnni_) return add_dot_by_vnni(sum, dot);
  const int64_t largest_short = 2 * std::max<int64_t>(dot.unsigned_bound, 1) * INT8_MAX;
  const auto pairs_in_a_short = static_cast<int>(INT16_MAX / largest_short);
  if (target_.has("avx2") && pairs_in_a_short > 0) return add_dot_by_bytes(sum, dot, pairs_in_a_short);
  return add_dot_by_shorts(sum, dot);
}

Value X86::add_dot_by_vnni(Value sum, const DotProduct& dot) {
  for (int pair = 0; pair < dot.pairs; ++pair) {
    const DotProduct::Words words = dot.words(pair);
    sum = apply({"llvm.x86.avx512.vpdpbusd.128", "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"},
                build().integer_type(32), {sum, words.unsigned_bytes, words.signed_bytes});
  }
  return sum;
}

Value X86::add_dot_by_bytes(Value sum, const DotProduct& dot, int pairs_in_a_short) {
  Builder& b = build();
  for (int first = 0; first < dot.pairs; first += pairs_in_a_short) {
    Value shorts = nullptr;
    for (int pair = first; pair < std::min(dot.pairs, first + pairs_in_a_short); ++pair) {
      const DotProduct::Words words = dot.words(pair);
      Value products = multiply_bytes(words.unsigned_bytes, words.signed_bytes);
      if (shorts != nullptr) {
        Value earlier = b.reinterpret(b.splat(shorts, lanes_of(products)), b.integer_type(16));
        products = b.reinterpret(b.splat(products, lanes_of(shorts)), b.integer_type(16));
        products = b.reinterpret(b.binary(LLVMAdd, earlier, products), b.integer_type(32));
      }
      shorts = products;
    }
    sum = b.binary(LLVMAdd, sum, multiply_shorts(shorts, b.integer(0x00010001)));
  }
  return sum;
}

// Widens the even and the odd bytes to shorts, so nothing can saturate.
Value X86::add_dot_by_shorts(Value sum, const DotProduct& dot) {
  Builder& b = build();
  const auto on_shorts = [&b](LLVMOpcode opcode, Value words, int constant) {
    Value shorts = b.with_constant(opcode, b.reinterpret(words, b.integer_type(16)), constant);
    return b.reinterpret(shorts, b.integer_type(32));
  };
  for (int pair = 0; pair < dot.pairs; ++pair) {
    const auto [first, second] = dot.words(pair);
    Value even_unsigned = on_shorts(LLVMAnd, first, 0xFF);
    Value even_signed = on_shorts(LLVMAShr, on_shorts(LLVMShl, second, 8), 8);
    sum = b.binary(LLVMAdd, sum, multiply_shorts(even_unsigned, even_signed));
    Value odd_unsigned = on_shorts(LLVMLShr, first, 8);
    Value odd_signed = on_shorts(LLVMAShr, second, 8);
    sum = b.binary(LLVMAdd, sum, multiply_shorts(odd_unsigned, odd_signed));
  }
  return sum;
}

}  // namespace treadle::codegen::llvm_ir
