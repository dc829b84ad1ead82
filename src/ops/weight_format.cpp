#include "ops/weight_format.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/fp8.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace treadle::ops {
namespace {

using ir::Expr;
using ir::Type;
using Values = std::span<const Expr>;

// Values that follow each other from byte `first` on.
Field run(std::string name, Type type, int64_t group, int64_t first, int64_t flipped_bits = 0) {
  return {std::move(name), type, group, [=](const Expr& i) { return i * bits_of(type) + first * 8; }, flipped_bits};
}

// A code for each weight, from byte `first` on. The lowest bits of `span` bytes hold the first `span` codes, their
// next bits the next ones, and so on until those bytes are full.
Field striped(std::string name, Type type, int64_t first, int64_t span) {
  const int64_t bits = bits_of(type);
  const int64_t codes = span * 8 / bits;
  return {std::move(name), type, 1,
          [=](const Expr& i) { return (i / codes * span + i % span + first) * 8 + i % codes / span * bits; }};
}

// A byte that is gathered from four low bits and two high ones.
Field six_bits(std::string name, int64_t group, std::function<Expr(const Expr&)> low,
               std::function<Expr(const Expr&)> high) {
  return {.name = std::move(name),
          .type = Type::kU8,
          .group = group,
          .gathered = {{0, 4, std::move(low)}, {4, 2, std::move(high)}}};
}

// table[code], by way of a small unsigned number, which is what dot instructions take.
Expr look_up(const std::array<int, 16>& table, const Expr& code) {
  const auto [least, most] = std::ranges::minmax(table);
  std::array<uint32_t, 4> words = {};
  for (size_t i = 0; i < table.size(); ++i) words[i / 4] |= static_cast<uint32_t>(table[i] - least) << i % 4 * 8;
  const auto word = [&](int i) { return Expr(static_cast<int32_t>(words[i])); };
  const Expr four = select(code < 8, select(code < 4, word(0), word(1)), select(code < 12, word(2), word(3)));
  const auto mask = static_cast<int>(std::bit_ceil(static_cast<unsigned>(most - least + 1)) - 1);
  return ((four >> (code & 3) * 8) & mask) + least;
}

Expr reciprocal_or_zero(const Expr& scale) { return select(equal(scale, 0), 0, Expr(1.0F) / scale); }
Expr clamp(const Expr& code, int highest) { return min(max(code, 0), highest); }
Expr as_half(const Expr& x) { return make(ir::Op::kHalfToFloat, {make(ir::Op::kFloatsToHalves, {x, 0.0F})}); }

// To the nearest integer, with ties away from zero.
Expr round_away(const Expr& x) {
  const Expr magnitude = to_int(abs(x) + 0.5F);
  return select(x < 0, -magnitude, magnitude);
}

WeightFormat plain(Type type) {
  return {.name = std::string(name_of(type)),
          .block_bytes = bits_of(type) / 8,
          .fields = {run("value", type, 1, 0)},
          .decode = [](Values v) { return v[0]; }};
}

WeightFormat f8_e4m3() {
  return {.name = "f8_e4m3", .block_bytes = 1, .fields = {run("code", Type::kU8, 1, 0)}, .decode = [](Values v) {
            return ir::fp8_value(v[0]);
          }};
}

WeightFormat fp8() {
  return {.name = "fp8",
          .block = 128,
          .block_bytes = 132,
          .fields = {run("code", Type::kU8, 1, 4), run("scale", Type::kF32, 128, 0)},
          .decode = [](Values v) { return ir::fp8_value(v[0]) * v[1]; },
          .encoder = {[](const Expr& peak) { return abs(peak) / ir::kLargestFp8; },
                      [](const Expr& w, const Expr& s) { return ir::fp8_code(select(equal(s, 0), 0, w / s)); }},
          .float_codes = true};
}

WeightFormat q4_0() {
  return {
      .name = "q4_0",
      .block = 32,
      .block_bytes = 18,
      .fields = {striped("code", Type::kU4, 2, 16), run("scale", Type::kF16, 32, 0)},
      .decode = [](Values v) { return to_float(v[0] - 8) * v[1]; },
      .encoder = {[](const Expr& peak) { return peak / -8; },
                  [](const Expr& w, const Expr& s) { return clamp(to_int(w * reciprocal_or_zero(s) + 8.5F), 15); }}};
}

WeightFormat q8_0() {
  return {.name = "q8_0",
          .block = 32,
          .block_bytes = 34,
          .fields = {run("code", Type::kU8, 1, 2, 0x80), run("scale", Type::kF16, 32, 0)},
          .decode = [](Values v) { return to_float(v[0] - 128) * v[1]; },
          .encoder = {[](const Expr& peak) { return abs(peak) / 127; },
                      [](const Expr& w, const Expr& s) { return round_away(w * reciprocal_or_zero(s)) + 128; }}};
}

WeightFormat q4f16_1() {
  return {.name = "q4f16_1",
          .block = 32,
          .block_bytes = 18,
          .fields = {run("code", Type::kU4, 1, 2), run("scale", Type::kF16, 32, 0)},
          .decode = [](Values v) { return to_float(v[0] - 7) * v[1]; },
          .encoder = {[](const Expr& peak) { return as_half(abs(peak) / 7); },
                      [](const Expr& w, const Expr& s) {
                        return clamp(to_int(round(select(equal(s, 0), 0, w / s) + 7)), 14);
                      }}};
}

WeightFormat q4_1() {
  return {
      .name = "q4_1",
      .block = 32,
      .block_bytes = 20,
      .fields = {striped("code", Type::kU4, 4, 16), run("scale", Type::kF16, 32, 0), run("least", Type::kF16, 32, 2)},
      .decode = [](Values v) { return to_float(v[0]) * v[1] + v[2]; }};
}

WeightFormat q5_0() {
  return {.name = "q5_0",
          .block = 32,
          .block_bytes = 22,
          .fields = {striped("low", Type::kU4, 6, 16), run("high", Type::kU1, 1, 2), run("scale", Type::kF16, 32, 0)},
          .decode = [](Values v) { return to_float(v[0] + v[1] * 16 - 16) * v[2]; }};
}

WeightFormat q5_1() {
  return {.name = "q5_1",
          .block = 32,
          .block_bytes = 24,
          .fields = {striped("low", Type::kU4, 8, 16), run("high", Type::kU1, 1, 4), run("scale", Type::kF16, 32, 0),
                     run("least", Type::kF16, 32, 2)},
          .decode = [](Values v) { return to_float(v[0] + v[1] * 16) * v[2] + v[3]; }};
}

// In the K formats a group's scale is a small `step` times the block's `scale`. Where a group has an offset, it is
// minus a small `drop` times the block's `unit`. Here the two share a byte.
WeightFormat q2_k() {
  return {
      .name = "q2_k",
      .block = 256,
      .block_bytes = 84,
      .fields = {striped("code", Type::kU2, 16, 32), run("step", Type::kU8, 16, 0), run("scale", Type::kF16, 256, 80),
                 run("unit", Type::kF16, 256, 82)},
      .decode = [](Values v) { return to_float(v[0]) * (v[2] * to_float(v[1] & 15)) - v[3] * to_float(v[1] >> 4); }};
}

WeightFormat q3_k() {
  const Field step = six_bits(
      "step", 16, [](const Expr& i) { return (i % 8 + 96) * 8 + i / 8 * 4; },
      [](const Expr& i) { return (i % 4 + 104) * 8 + i / 4 * 2; });
  return {.name = "q3_k",
          .block = 256,
          .block_bytes = 110,
          .fields = {striped("low", Type::kU2, 32, 32), striped("high", Type::kU1, 0, 32), step,
                     run("scale", Type::kF16, 256, 108)},
          .decode = [](Values v) { return to_float(v[0] + v[1] * 4 - 4) * (v[3] * to_float(v[2] - 32)); }};
}

// Q4_K's eight steps (`which` = 0) or drops (1). The first four have a byte each, and lend its top two bits to the
// last four, whose low bits are in bytes 12 to 15.
Field k_multiples(std::string name, int64_t which) {
  const auto own_byte = [=](const Expr& i) { return (i % 4 + 4 + which * 4) * 8; };
  return six_bits(
      std::move(name), 32, [=](const Expr& i) { return own_byte(i) + i / 4 * (64 - which * 28); },
      [=](const Expr& i) { return own_byte(i) + 4 + i / 4 * 2; });
}

WeightFormat q4_k() {
  return {.name = "q4_k",
          .block = 256,
          .block_bytes = 144,
          .fields = {striped("code", Type::kU4, 16, 32), k_multiples("step", 0), k_multiples("drop", 1),
                     run("scale", Type::kF16, 256, 0), run("unit", Type::kF16, 256, 2)},
          .decode = [](Values v) { return to_float(v[0]) * (v[3] * to_float(v[1])) - v[4] * to_float(v[2]); }};
}

WeightFormat q5_k() {
  return {
      .name = "q5_k",
      .block = 256,
      .block_bytes = 176,
      .fields = {striped("low", Type::kU4, 48, 32), striped("high", Type::kU1, 16, 32), k_multiples("step", 0),
                 k_multiples("drop", 1), run("scale", Type::kF16, 256, 0), run("unit", Type::kF16, 256, 2)},
      .decode = [](Values v) { return to_float(v[0] + v[1] * 16) * (v[4] * to_float(v[2])) - v[5] * to_float(v[3]); }};
}

WeightFormat q6_k() {
  return {.name = "q6_k",
          .block = 256,
          .block_bytes = 210,
          .fields = {striped("low", Type::kU4, 0, 64), striped("high", Type::kU2, 128, 32),
                     run("step", Type::kI8, 16, 192), run("scale", Type::kF16, 256, 208)},
          .decode = [](Values v) { return to_float(v[0] + v[1] * 16 - 32) * (v[3] * to_float(v[2])); }};
}

constexpr std::array kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

WeightFormat iq4_nl() {
  return {.name = "iq4_nl",
          .block = 32,
          .block_bytes = 18,
          .fields = {striped("code", Type::kU4, 2, 16), run("scale", Type::kF16, 32, 0)},
          .decode = [](Values v) { return to_float(look_up(kIq4Levels, v[0])) * v[1]; }};
}

WeightFormat iq4_xs() {
  const Field step =
      six_bits("step", 32, [](const Expr& i) { return i * 4 + 32; }, [](const Expr& i) { return i * 2 + 16; });
  return {.name = "iq4_xs",
          .block = 256,
          .block_bytes = 136,
          .fields = {striped("code", Type::kU4, 8, 16), step, run("scale", Type::kF16, 256, 0)},
          .decode = [](Values v) { return to_float(look_up(kIq4Levels, v[0])) * (v[2] * to_float(v[1] - 32)); }};
}

// Twice the values of a float with two bits of exponent and one of mantissa.
constexpr std::array kTwiceE2M1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// The scale is the exponent of a bf16 and no more. The smallest one, 2^-127, reads as 0.
WeightFormat mxfp4() {
  const Field scale{
      .name = "scale", .type = Type::kBF16, .group = 32, .gathered = {{7, 8, [](const Expr&) { return 0; }}}};
  return {.name = "mxfp4",
          .block = 32,
          .block_bytes = 17,
          .fields = {striped("code", Type::kU4, 1, 16), scale},
          .decode = [](Values v) { return to_float(look_up(kTwiceE2M1, v[0])) * (v[1] * 0.5F); }};
}

// What AWQ and GPTQ store, in the blocks that import/packed_matrix.h makes of it: scale, zero point, codes.
WeightFormat zero_point(int bits, int64_t group, Type scale) {
  const int64_t zero = bits_of(scale) / 8;
  const Type code = bits == 8 ? Type::kU8 : bits == 4 ? Type::kU4 : Type::kU2;
  WeightFormat format{
      .name = cat('u', bits, "_g", group, '_', name_of(scale)),
      .block = group,
      .block_bytes = zero + 1 + group * bits / 8,
      .fields = {run("code", code, 1, zero + 1),
                 run("scale", scale, group, 0),
                 {.name = "zero",
                  .type = Type::kU8,
                  .group = group,
                  .gathered = {{0, bits, [=](const Expr&) { return zero * 8; }}}}},
      .decode = [](Values v) { return to_float((v.size() > 3 ? v[0] + v[3] * 4 : v[0]) - v[2]) * v[1]; }};
  if (bits == 3) format.fields.push_back(run("high", Type::kU1, 1, zero + 1 + group / 4));
  return format;
}

std::vector<WeightFormat> zero_point_formats() {
  std::vector<WeightFormat> formats;
  for (const int bits : {2, 3, 4, 8}) {
    for (const int64_t group : {32, 64, 128}) {
      for (const Type scale : {Type::kF16, Type::kBF16, Type::kF32}) formats.push_back(zero_point(bits, group, scale));
    }
  }
  return formats;
}

}  // namespace

std::vector<Piece> Field::pieces() const {
  return gathered.empty() ? std::vector{Piece{0, bits_of(type), bit_offset}} : gathered;
}

int64_t WeightFormat::padded(int64_t columns) const { return round_up(columns, block); }
int64_t WeightFormat::row_bytes(int64_t columns) const { return ceil_div(columns, block) * block_bytes; }

const std::vector<WeightFormat>& weight_formats() {
  static const std::vector<WeightFormat> kFormats = {plain(Type::kF32),
                                                     plain(Type::kF16),
                                                     plain(Type::kBF16),
                                                     f8_e4m3(),
                                                     q4_0(),
                                                     q8_0(),
                                                     q4f16_1(),
                                                     q4_1(),
                                                     q5_0(),
                                                     q5_1(),
                                                     q2_k(),
                                                     q3_k(),
                                                     q4_k(),
                                                     q5_k(),
                                                     q6_k(),
                                                     iq4_nl(),
                                                     iq4_xs(),
                                                     mxfp4(),
                                                     fp8()};
  return kFormats;
}

const WeightFormat* find_format(std::string_view name) {
  static const std::vector<WeightFormat> kWithZeroPoints = zero_point_formats();
  for (const auto* formats : {&weight_formats(), &kWithZeroPoints}) {
    const auto found = std::ranges::find(*formats, name, &WeightFormat::name);
    if (found != formats->end()) return &*found;
  }
  return nullptr;
}

}  // namespace treadle::ops
