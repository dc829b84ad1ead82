#include "ops/weight_format.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace treadle::ops {
namespace {

using ir::Expr;
using ir::Type;
using Values = std::span<const Expr>;

// Values that follow each other from byte `first` on.
Field run(std::string name, Type type, int64_t group, int64_t first, int64_t flipped_bits = 0) {
  return {std::move(name), type, group, [=](const Expr& i) { return i * bits_of(type) + first * 8; }, flipped_bits};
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

WeightFormat q4_0() {
  return {
      .name = "q4_0",
      .block = 32,
      .block_bytes = 18,
      .fields = {{"code", Type::kU4, 1, [](const Expr& i) { return 16 + i % 16 * 8 + i / 16 * 4; }},
                 run("scale", Type::kF16, 32, 0)},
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

WeightFormat q6_k() {
  return {
      .name = "q6_k",
      .block = 256,
      .block_bytes = 210,
      .fields = {{"low", Type::kU4, 1, [](const Expr& i) { return (i / 128 * 64 + i % 64) * 8 + i % 128 / 64 * 4; }},
                 {"high", Type::kU2, 1,
                  [](const Expr& i) { return (128 + i / 128 * 32 + i % 32) * 8 + i % 128 / 32 * 2; }},
                 run("step", Type::kI8, 16, 192),
                 run("scale", Type::kF16, 256, 208)},
      .decode = [](Values v) { return to_float(v[0] + v[1] * 16 - 32) * (v[3] * to_float(v[2])); }};
}

}  // namespace

int64_t WeightFormat::padded(int64_t columns) const { return round_up(columns, block); }
int64_t WeightFormat::row_bytes(int64_t columns) const { return ceil_div(columns, block) * block_bytes; }

const std::vector<WeightFormat>& weight_formats() {
  static const std::vector<WeightFormat> kFormats = {
      plain(Type::kF32), plain(Type::kF16), plain(Type::kBF16), q4_0(), q8_0(), q4f16_1(), q6_k()};
  return kFormats;
}

const WeightFormat* find_format(std::string_view name) {
  const auto found = std::ranges::find(weight_formats(), name, &WeightFormat::name);
  return found == weight_formats().end() ? nullptr : &*found;
}

}  // namespace treadle::ops
