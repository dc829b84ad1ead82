// Floating-point arithmetic and conversions, of both units.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "emulator/instructions/operations.h"

namespace treadle::emulator {
namespace {

float fused(float a, float b, float c) { return std::fma(a, b, c); }
Half fused(Half a, Half b, Half c) { return a * b + c; }

// The transcendental unit has no f32 denormals, whatever the mode.
double flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value; }
double flushed(Half value) { return value; }

template <typename T>
T transcendental(double result) {
  return static_cast<T>(flushed(static_cast<T>(result)));
}

template <typename Integer>
Integer to_integer(double value) {
  using Limits = std::numeric_limits<Integer>;
  return std::isnan(value) ? 0 : static_cast<Integer>(std::clamp<double>(value, Limits::min(), Limits::max()));
}

Half towards_zero(float value) {
  Half nearest = value;
  if (std::abs(nearest) > std::abs(value)) --nearest.bits;
  return nearest;
}

// The bit for this value in the mask of v_cmp_class.
int class_of(double value, double smallest_normal) {
  if (std::isnan(value)) return 1;
  const double size = std::abs(value);
  const int step = size == 0 ? 0 : size < smallest_normal ? 1 : std::isinf(size) ? 3 : 2;
  return std::signbit(value) ? 5 - step : 6 + step;
}

template <typename T>
void add_comparisons(Operations& table) {
  table.add("v_cmp_eq_# s_cmp_eq_#", [](T a, T b) { return a == b; });
  table.add("v_cmp_lt_# s_cmp_lt_#", [](T a, T b) { return a < b; });
  table.add("v_cmp_le_# s_cmp_le_#", [](T a, T b) { return a <= b; });
  table.add("v_cmp_gt_# s_cmp_gt_#", [](T a, T b) { return a > b; });
  table.add("v_cmp_ge_# s_cmp_ge_#", [](T a, T b) { return a >= b; });
  table.add("v_cmp_lg_# s_cmp_lg_#", [](T a, T b) { return a < b || a > b; });
  table.add("v_cmp_neq_# s_cmp_neq_#", [](T a, T b) { return !(a == b); });
  table.add("v_cmp_nlt_# s_cmp_nlt_#", [](T a, T b) { return !(a < b); });
  table.add("v_cmp_nle_# s_cmp_nle_#", [](T a, T b) { return !(a <= b); });
  table.add("v_cmp_ngt_# s_cmp_ngt_#", [](T a, T b) { return !(a > b); });
  table.add("v_cmp_nge_# s_cmp_nge_#", [](T a, T b) { return !(a >= b); });
  table.add("v_cmp_nlg_# s_cmp_nlg_#", [](T a, T b) { return !(a < b || a > b); });
  table.add("v_cmp_o_# s_cmp_o_#", [](T a, T b) { return !std::isunordered(+a, +b); });
  table.add("v_cmp_u_# s_cmp_u_#", [](T a, T b) { return std::isunordered(+a, +b); });
  table.add("v_cmp_class_#",
            [](T a, uint32_t classes) { return bit(classes, class_of(a, sizeof(T) == 2 ? 0x1p-14 : 0x1p-126)); });
}

// A unary plus widens a Half, and so picks the function for doubles.
template <typename T>
void add_arithmetic(Operations& table, std::string_view suffix) {
  table.set_suffixes(suffix);
  add_comparisons<T>(table);
  table.add("v_add_# s_add_#", [](T a, T b) -> T { return a + b; });
  table.add("v_sub_# s_sub_#", [](T a, T b) -> T { return a - b; });
  table.add("v_subrev_#", [](T a, T b) -> T { return b - a; });
  table.add("v_mul_# s_mul_#", [](T a, T b) -> T { return a * b; });
  table.add("v_fma_# v_fmaak_# v_fmamk_# s_fmaak_# s_fmamk_#", [](T a, T b, T c) { return fused(a, b, c); });
  table.add_accumulating("v_fmac_# s_fmac_#");
  table.add("v_min_# v_min_num_# s_min_# s_min_num_#", [](T a, T b) -> T { return std::fmin(+a, +b); });
  table.add("v_max_# v_max_num_# s_max_# s_max_num_#", [](T a, T b) -> T { return std::fmax(+a, +b); });
  table.add("v_min3_# v_min3_num_#", [](T a, T b, T c) -> T { return std::fmin(std::fmin(+a, +b), +c); });
  table.add("v_max3_# v_max3_num_#", [](T a, T b, T c) -> T { return std::fmax(std::fmax(+a, +b), +c); });
  table.add("v_minmax_# v_minmax_num_#", [](T a, T b, T c) -> T { return std::fmax(std::fmin(+a, +b), +c); });
  table.add("v_maxmin_# v_maxmin_num_#", [](T a, T b, T c) -> T { return std::fmin(std::fmax(+a, +b), +c); });
  table.add("v_med3_# v_med3_num_#", [](T a, T b, T c) -> T {
    if (std::isunordered(+a, +b) || std::isnan(+c)) return std::fmin(std::fmin(+a, +b), +c);
    return std::clamp(+c, std::fmin(+a, +b), std::fmax(+a, +b));
  });
  table.add("v_floor_# s_floor_#", [](T a) -> T { return std::floor(+a); });
  table.add("v_ceil_# s_ceil_#", [](T a) -> T { return std::ceil(+a); });
  table.add("v_trunc_# s_trunc_#", [](T a) -> T { return std::trunc(+a); });
  table.add("v_rndne_# s_rndne_#", [](T a) -> T { return std::nearbyint(+a); });
  table.add("v_rcp_# v_rcp_iflag_# v_s_rcp_#", [](T a) { return transcendental<T>(1 / flushed(a)); });
  table.add("v_sqrt_# v_s_sqrt_#", [](T a) { return transcendental<T>(std::sqrt(flushed(a))); });
  table.add("v_rsq_# v_s_rsq_#", [](T a) { return transcendental<T>(1 / std::sqrt(flushed(a))); });
  table.add("v_exp_# v_s_exp_#", [](T a) { return transcendental<T>(std::exp2(flushed(a))); });
  table.add("v_log_# v_s_log_#", [](T a) { return transcendental<T>(std::log2(flushed(a))); });
  table.add("v_sin_#", [](T turns) -> T { return std::sin(2 * std::numbers::pi * turns); });
  table.add("v_cos_#", [](T turns) -> T { return std::cos(2 * std::numbers::pi * turns); });
}

// The scaling that keeps the steps of a division in range is left out. The last step makes up for that: it trusts the
// steps before it only if they needed none.
void add_division(Operations& table) {
  table.add("v_div_scale_f32", [](float a, float, float) { return Flagged<float>{a, false}; });
  table.add("v_div_fmas_f32", [](float a, float b, float c, bool) { return fused(a, b, c); });
  table.add("v_div_fixup_f32", [](float quotient, float divisor, float dividend) {
    const auto ordinary = [](float value) { return std::abs(value) > 0x1p-48F && std::abs(value) < 0x1p48F; };
    return ordinary(divisor) && ordinary(dividend) ? std::copysign(quotient, dividend / divisor) : dividend / divisor;
  });
}

void add_exponents(Operations& table) {
  table.add("v_fract_f32", [](float a) { return std::min(a - std::floor(a), 0x1.fffffep-1F); });
  table.add("v_ldexp_f32", [](float a, int32_t exponent) { return std::ldexp(a, exponent); });
  table.add("v_frexp_mant_f32", [](float a) {
    int exponent = 0;
    return std::frexp(a, &exponent);
  });
  table.add("v_frexp_exp_i32_f32", [](float a) { return std::isfinite(a) && a != 0 ? std::ilogb(a) + 1 : 0; });
}

void add_conversions(Operations& table) {
  table.add("v_cvt_f32_i32 s_cvt_f32_i32", [](int32_t a) { return static_cast<float>(a); });
  table.add("v_cvt_f32_u32 s_cvt_f32_u32", [](uint32_t a) { return static_cast<float>(a); });
  table.add("v_cvt_i32_f32 s_cvt_i32_f32", [](float a) { return to_integer<int32_t>(a); });
  table.add("v_cvt_u32_f32 s_cvt_u32_f32", [](float a) { return to_integer<uint32_t>(a); });
  table.add("v_cvt_f16_i16", [](int16_t a) { return Half(a); });
  table.add("v_cvt_f16_u16", [](uint16_t a) { return Half(a); });
  table.add("v_cvt_i16_f16", [](Half a) { return to_integer<int16_t>(a); });
  table.add("v_cvt_u16_f16", [](Half a) { return to_integer<uint16_t>(a); });
  table.add("v_cvt_f16_f32 s_cvt_f16_f32", [](float a) { return Half(a); });
  table.add("v_cvt_f32_f16 s_cvt_f32_f16", [](Half a) { return f16_to_float(a.bits); });
  table.add("s_cvt_hi_f32_f16", [](HalfPair a) { return f16_to_float(a.high.bits); });
  table.add("v_cvt_f32_ubyte0", [](uint32_t a) { return static_cast<float>(a & 0xFF); });
  table.add("v_cvt_f32_ubyte1", [](uint32_t a) { return static_cast<float>(a >> 8 & 0xFF); });
  table.add("v_cvt_f32_ubyte2", [](uint32_t a) { return static_cast<float>(a >> 16 & 0xFF); });
  table.add("v_cvt_f32_ubyte3", [](uint32_t a) { return static_cast<float>(a >> 24); });
  table.add("v_pack_b32_f16", [](Half a, Half b) { return HalfPair{a, b}; });
  table.add("v_cvt_pk_f16_f32", [](float a, float b) { return HalfPair{a, b}; });
  table.add("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32",
            [](float a, float b) { return HalfPair{towards_zero(a), towards_zero(b)}; });
  table.add("v_cvt_pk_bf16_f32", [](float a, float b) { return float_to_bf16(a) | uint32_t{float_to_bf16(b)} << 16; });
}

}  // namespace

void add_float_operations(Operations& table) {
  add_arithmetic<float>(table, "f32");
  add_arithmetic<Half>(table, "f16");
  add_division(table);
  add_exponents(table);
  add_conversions(table);
  table.add("v_fma_mix_f32", [](float a, float b, float c) { return fused(a, b, c); });
  table.add("v_fma_mixlo_f16 v_fma_mixhi_f16", [](float a, float b, float c) { return Half(fused(a, b, c)); });
  table.add("v_dot2_f32_f16",
            [](HalfPair a, HalfPair b, float c) { return static_cast<float>(a.low * b.low + a.high * b.high + c); });
  table.add_accumulating("v_dot2c_f32_f16 v_dot2acc_f32_f16");
}

}  // namespace treadle::emulator
