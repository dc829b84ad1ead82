#include "codegen/llvm/aarch64.h"

#include <algorithm>

#include "support/text.h"

namespace treadle::codegen::llvm_ir {
namespace {

constexpr int kRegisterWords = 4;

}  // namespace

// Android, Apple's systems and Windows keep x18 for themselves.
Machine aarch64_machine(const target::Target& target) {
  return {.triple = "aarch64-unknown-linux-gnu",
          .processor = "generic",
          .features =
              cat("+neon,+reserve-x18", target.has("dotprod") ? ",+dotprod" : "", target.has("i8mm") ? ",+i8mm" : "")};
}

Aarch64::Aarch64(Builder& builder, const target::Target& target)
    : InstructionSet(builder), has_dot_(target.has("dotprod")), has_i8mm_(target.has("i8mm")) {}

Value Aarch64::half_to_float(Value half) { return convert_half(half); }

Value Aarch64::float_to_half(Value value) { return convert_to_half(value); }

Value Aarch64::round(Value value) { return build().intrinsic("llvm.roundeven", {LLVMTypeOf(value)}, {value}); }

Value Aarch64::fma(Value a, Value b, Value c) { return build().intrinsic("llvm.fma", {LLVMTypeOf(a)}, {a, b, c}); }

Value Aarch64::multiply_add(const char* instruction, Value sum, Value a, Value b) {
  a = build().reinterpret(a, build().integer_type(8));
  b = build().reinterpret(b, build().integer_type(8));
  return build().intrinsic(cat("llvm.aarch64.neon.", instruction), {LLVMTypeOf(sum), LLVMTypeOf(a)}, {sum, a, b});
}

Value Aarch64::add_words(Value sum, Value unsigned_bytes, Value signed_bytes, int64_t unsigned_bound) {
  Builder& b = build();
  if (has_dot_ && unsigned_bound <= INT8_MAX) return multiply_add("sdot", sum, unsigned_bytes, signed_bytes);
  if (has_i8mm_) return multiply_add("usdot", sum, unsigned_bytes, signed_bytes);
  Value first = b.reinterpret(unsigned_bytes, b.integer_type(8));
  Value second = b.reinterpret(signed_bytes, b.integer_type(8));
  if (has_dot_) {
    // u * s = (u - 128) * s + -128 * -s, and s is never -128.
    Value lowest = b.splat(b.integer(INT8_MIN, 8), lanes_of(first));
    sum = multiply_add("sdot", sum, b.binary(LLVMXor, first, lowest), second);
    return multiply_add("sdot", sum, lowest, b.binary(LLVMSub, b.integer(0, 8), second));
  }
  // Each product fits a short. Neighbours are added twice, the first time into words.
  first = b.cast(unsigned_bound <= INT8_MAX ? LLVMSExt : LLVMZExt, first, b.integer_type(16));
  Value products = b.binary(LLVMMul, first, b.cast(LLVMSExt, second, b.integer_type(16)));
  std::vector<Value> halves;
  for (const int start : {0, 8}) {
    Value shorts = b.slice(products, start, 8);
    halves.push_back(b.intrinsic("llvm.aarch64.neon.saddlp", {LLVMTypeOf(sum), LLVMTypeOf(shorts)}, {shorts}));
  }
  return b.binary(LLVMAdd, sum, b.intrinsic("llvm.aarch64.neon.addp", {LLVMTypeOf(sum)}, halves));
}

Value Aarch64::add_dot(Value sum, const DotProduct& dot) {
  Builder& b = build();
  for (int pair = 0; pair < dot.pairs; ++pair) {
    const DotProduct::Words words = dot.words(pair);
    const int lanes = std::max({lanes_of(sum), lanes_of(words.unsigned_bytes), lanes_of(words.signed_bytes)});
    std::vector<Value> sums;
    for (int first = 0; first < lanes; first += kRegisterWords) {
      const auto part = [&](Value all) {
        return lanes_of(all) == 1 ? b.splat(all, kRegisterWords) : b.slice(all, first, kRegisterWords);
      };
      sums.push_back(add_words(part(sum), part(words.unsigned_bytes), part(words.signed_bytes), dot.unsigned_bound));
    }
    sum = b.slice(b.concatenate(sums), 0, lanes);
  }
  return sum;
}

// usmmla takes two rows and two tokens, each of 8 bytes, and adds to a register of (row 0, token 0), (row 0, token 1),
// (row 1, token 0) and (row 1, token 1). Between the tiles of one sum, the shuffles to and from that order cancel.
Value Aarch64::add_tile_of_dots(Value sum, const DotTile& tile) {
  if (!has_i8mm_ || tile.pairs % 2 != 0) return nullptr;
  Builder& b = build();
  sum = b.splat(sum, DotTile::kLanes);
  sum = b.shuffle(sum, LLVMGetPoison(LLVMTypeOf(sum)), {0, 4, 1, 5, 2, 6, 3, 7});
  Value low = b.slice(sum, 0, kRegisterWords);
  Value high = b.slice(sum, kRegisterWords, kRegisterWords);
  for (int pair = 0; pair < tile.pairs; pair += 2) {
    // As 64-bit numbers, so that neighbouring words become one load.
    const auto eight_bytes = [&](int token) {
      Value lower = b.cast(LLVMZExt, tile.signed_word(pair, token), b.integer_type(64));
      Value upper = b.cast(LLVMZExt, tile.signed_word(pair + 1, token), b.integer_type(64));
      return b.binary(LLVMOr, lower, b.with_constant(LLVMShl, upper, 32));
    };
    Value tokens = b.gather({eight_bytes(0), eight_bytes(1)});
    Value first = tile.unsigned_words(pair);
    Value second = tile.unsigned_words(pair + 1);
    low = multiply_add("usmmla", low, b.shuffle(first, second, {0, 4, 1, 5}), tokens);
    high = multiply_add("usmmla", high, b.shuffle(first, second, {2, 6, 3, 7}), tokens);
  }
  return b.shuffle(low, high, {0, 2, 4, 6, 1, 3, 5, 7});
}

}  // namespace treadle::codegen::llvm_ir
