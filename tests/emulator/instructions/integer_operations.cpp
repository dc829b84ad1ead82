// Integer arithmetic of the vector unit, and of the scalar unit where that leaves SCC alone.
#include <algorithm>
#include <limits>

#include "emulator/instructions/operations.h"

namespace treadle::emulator {
namespace {

using U16 = uint16_t;
using I16 = int16_t;
using U32 = uint32_t;
using I32 = int32_t;
using U64 = uint64_t;
using I64 = int64_t;

template <typename T>
T saturate(I64 value) {
  return std::clamp<I64>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

Flagged<U32> with_carry(U64 wide) { return {static_cast<U32>(wide), wide >> 32 != 0}; }

template <typename T>
void add_comparisons(Operations& table, std::string_view suffix) {
  table.set_suffixes(suffix);
  table.add("v_cmp_eq_# s_cmp_eq_#", [](T a, T b) { return a == b; });
  table.add("v_cmp_ne_# s_cmp_lg_#", [](T a, T b) { return a != b; });
  table.add("v_cmp_lt_# s_cmp_lt_#", [](T a, T b) { return a < b; });
  table.add("v_cmp_le_# s_cmp_le_#", [](T a, T b) { return a <= b; });
  table.add("v_cmp_gt_# s_cmp_gt_#", [](T a, T b) { return a > b; });
  table.add("v_cmp_ge_# s_cmp_ge_#", [](T a, T b) { return a >= b; });
}

template <typename T>
void add_ordered(Operations& table, std::string_view suffix) {
  add_comparisons<T>(table, suffix);
  table.add("v_min_#", [](T a, T b) { return std::min(a, b); });
  table.add("v_max_#", [](T a, T b) { return std::max(a, b); });
  table.add("v_min3_#", [](T a, T b, T c) { return std::min(std::min(a, b), c); });
  table.add("v_max3_#", [](T a, T b, T c) { return std::max(std::max(a, b), c); });
  table.add("v_med3_#", [](T a, T b, T c) { return std::clamp(c, std::min(a, b), std::max(a, b)); });
  table.add("v_minmax_#", [](T a, T b, T c) { return std::max(std::min(a, b), c); });
  table.add("v_maxmin_#", [](T a, T b, T c) { return std::min(std::max(a, b), c); });
  table.add("v_add_#/clamp v_add_nc_#/clamp", [](T a, T b) { return saturate<T>(I64{a} + b); });
  table.add("v_sub_#/clamp v_sub_nc_#/clamp", [](T a, T b) { return saturate<T>(I64{a} - b); });
}

template <typename T>
void add_bitwise(Operations& table, std::string_view suffix) {
  constexpr U32 kBits = 8 * sizeof(T);
  table.set_suffixes(suffix);
  table.add("v_mov_# s_mov_# v_accvgpr_read_# v_accvgpr_write_# v_accvgpr_mov_#", [](T a) { return a; });
  table.add("v_cndmask_#", [](T a, T b, bool second) { return second ? b : a; });
  table.add("v_not_#", [](T a) -> T { return ~a; });
  table.add("v_and_#", [](T a, T b) -> T { return a & b; });
  table.add("v_or_#", [](T a, T b) -> T { return a | b; });
  table.add("v_xor_#", [](T a, T b) -> T { return a ^ b; });
  using Count = std::conditional_t<kBits == 16, U16, U32>;
  table.add("v_lshlrev_#", [](Count by, T a) -> T { return a << by % kBits; });
  table.add("v_lshrrev_#", [](Count by, T a) -> T { return a >> by % kBits; });
  table.add("v_bitop3_#", [](T a, T b, T c, U32 truth) {
    T result = 0;
    for_each_bit(truth, [&](int row) { result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c); });
    return result;
  });
}

template <typename T>
void add_wrapping(Operations& table, std::string_view suffixes) {
  table.set_suffixes(suffixes);
  table.add("v_add_# v_add_nc_#", [](T a, T b) -> T { return a + b; });
  table.add("v_sub_# v_sub_nc_#", [](T a, T b) -> T { return a - b; });
  table.add("v_subrev_# v_subrev_nc_#", [](T a, T b) -> T { return b - a; });
  table.add("v_mul_lo_# s_mul_#", [](T a, T b) -> T { return U32{a} * b; });
  table.add("v_mad_#", [](T a, T b, T c) -> T { return U32{a} * b + c; });
}

U32 permute_bytes(U32 high, U32 low, U32 selectors) {
  const U64 bytes = U64{high} << 32 | low;
  U32 result = 0;
  for (U32 at = 0; at < 32; at += 8) {
    const U32 selector = field(selectors, at, 8);
    const bool ones = selector > 12 || (selector >= 8 && selector < 12 && bit(bytes, 16 * (selector - 8) + 15));
    result |= (selector < 8 ? field(bytes, 8 * selector, 8) : ones ? 0xFF : 0) << at;
  }
  return result;
}

template <typename A, typename B>
U32 dot4(U32 a, U32 b, U32 sum) {
  for (int at = 0; at < 32; at += 8) sum += static_cast<A>(a >> at) * static_cast<B>(b >> at);
  return sum;
}

void add_products(Operations& table) {
  table.add("v_mul_hi_u32 s_mul_hi_u32", [](U32 a, U32 b) -> U32 { return U64{a} * b >> 32; });
  table.add("v_mul_hi_i32 s_mul_hi_i32", [](I32 a, I32 b) -> U32 { return I64{a} * b >> 32; });
  table.add("v_mul_u32_u24", [](U32 a, U32 b) -> U32 { return field(a, 0, 24) * field(b, 0, 24); });
  table.add("v_mul_i32_i24", [](U32 a, U32 b) -> U32 { return sign_extend(a, 24) * sign_extend(b, 24); });
  table.add("v_mul_hi_u32_u24", [](U32 a, U32 b) -> U32 { return field(a, 0, 24) * field(b, 0, 24) >> 32; });
  table.add("v_mul_hi_i32_i24", [](U32 a, U32 b) -> U32 { return sign_extend(a, 24) * sign_extend(b, 24) >> 32; });
  table.add("v_mad_u32_u24", [](U32 a, U32 b, U32 c) -> U32 { return field(a, 0, 24) * field(b, 0, 24) + c; });
  table.add("v_mad_i32_i24", [](U32 a, U32 b, U32 c) -> U32 { return sign_extend(a, 24) * sign_extend(b, 24) + c; });
  table.add("v_mad_u32_u16", [](U16 a, U16 b, U32 c) { return U32{a} * b + c; });
  table.add("v_mad_i32_i16", [](I16 a, I16 b, U32 c) { return a * b + c; });
  table.add("v_mad_u64_u32 v_mad_co_u64_u32", [](U32 a, U32 b, U64 c) {
    const U64 sum = U64{a} * b + c;
    return Flagged<U64>{sum, sum < c};
  });
  table.add("v_mad_i64_i32 v_mad_co_i64_i32", [](I32 a, I32 b, I64 c) {
    I64 sum = 0;
    const bool overflows = __builtin_add_overflow(I64{a} * b, c, &sum);
    return Flagged<I64>{sum, (sum < 0) != overflows};
  });
  // After "iu8/" come the signs of the two factors.
  table.add("v_dot4_u32_u8 v_dot4_i32_iu8/uu", [](U32 a, U32 b, U32 c) { return dot4<uint8_t, uint8_t>(a, b, c); });
  table.add("v_dot4_i32_iu8/ui", [](U32 a, U32 b, U32 c) { return dot4<uint8_t, int8_t>(a, b, c); });
  table.add("v_dot4_i32_iu8/iu", [](U32 a, U32 b, U32 c) { return dot4<int8_t, uint8_t>(a, b, c); });
  table.add("v_dot4_i32_i8 v_dot4_i32_iu8/ii", [](U32 a, U32 b, U32 c) { return dot4<int8_t, int8_t>(a, b, c); });
  table.add_accumulating("v_dot4c_i32_i8");
}

void add_carries(Operations& table) {
  table.add("v_add_co_u32 s_add_u32 s_add_co_u32", [](U32 a, U32 b) { return with_carry(U64{a} + b); });
  table.add("v_sub_co_u32 s_sub_u32 s_sub_co_u32", [](U32 a, U32 b) { return with_carry(U64{a} - b); });
  table.add("v_subrev_co_u32", [](U32 a, U32 b) { return with_carry(U64{b} - a); });
  table.add("v_addc_co_u32 v_add_co_ci_u32 s_addc_u32 s_add_co_ci_u32",
            [](U32 a, U32 b, bool carry) { return with_carry(U64{a} + b + carry); });
  table.add("v_subb_co_u32 v_sub_co_ci_u32 s_subb_u32 s_sub_co_ci_u32",
            [](U32 a, U32 b, bool borrow) { return with_carry(U64{a} - b - borrow); });
  table.add("v_subbrev_co_u32 v_subrev_co_ci_u32",
            [](U32 a, U32 b, bool borrow) { return with_carry(U64{b} - a - borrow); });
}

void add_bit_fields(Operations& table) {
  table.add("v_ashrrev_i16", [](U16 by, I16 a) -> I16 { return a >> by % 16; });
  table.add("v_ashrrev_i32", [](U32 by, I32 a) { return a >> by % 32; });
  table.add("v_ashrrev_i64", [](U32 by, I64 a) { return a >> by % 64; });
  table.add("v_bfe_u32", [](U32 a, U32 first, U32 count) -> U32 { return field(a, first % 32, count % 32); });
  table.add("v_bfe_i32", [](I32 a, U32 first, U32 count) -> U32 { return sign_extend(a >> first % 32, count % 32); });
  table.add("v_bfi_b32", [](U32 mask, U32 a, U32 b) { return (a & mask) | (b & ~mask); });
  table.add("v_bfm_b32 s_bfm_b32", [](U32 count, U32 first) -> U32 { return low_bits(count % 32) << first % 32; });
  table.add("v_alignbit_b32", [](U32 a, U32 b, U32 by) -> U32 { return (U64{a} << 32 | b) >> by % 32; });
  table.add("v_alignbyte_b32", [](U32 a, U32 b, U32 by) -> U32 { return (U64{a} << 32 | b) >> by % 4 * 8; });
  table.add("v_perm_b32", [](U32 a, U32 b, U32 selectors) { return permute_bytes(a, b, selectors); });
  table.add("v_bcnt_u32_b32", [](U32 a, U32 b) { return std::popcount(a) + b; });
  table.add("v_ffbh_u32 v_clz_i32_u32 s_flbit_i32_b32 s_clz_i32_u32",
            [](U32 a) { return a == 0 ? -1 : std::countl_zero(a); });
  table.add("v_ffbl_b32 v_ctz_i32_b32 s_ff1_i32_b32 s_ctz_i32_b32",
            [](U32 a) { return a == 0 ? -1 : std::countr_zero(a); });
  table.add("v_bfrev_b32 s_brev_b32", [](U32 a) {
    U32 reversed = 0;
    for_each_bit(a, [&](int index) { reversed |= 0x80000000U >> index; });
    return reversed;
  });
  table.add("v_cvt_u32_u16", [](U16 a) -> U32 { return a; });
  table.add("v_cvt_i32_i16 s_sext_i32_i16 s_movk_i32", [](I16 a) -> I32 { return a; });
}

void add_fused(Operations& table) {
  table.add("v_add3_u32", [](U32 a, U32 b, U32 c) { return a + b + c; });
  table.add("v_or3_b32", [](U32 a, U32 b, U32 c) { return a | b | c; });
  table.add("v_xor3_b32", [](U32 a, U32 b, U32 c) { return a ^ b ^ c; });
  table.add("v_xnor_b32", [](U32 a, U32 b) { return ~(a ^ b); });
  table.add("v_xad_u32", [](U32 a, U32 b, U32 c) { return (a ^ b) + c; });
  table.add("v_and_or_b32", [](U32 a, U32 b, U32 c) { return (a & b) | c; });
  table.add("v_lshl_or_b32", [](U32 a, U32 by, U32 c) { return a << by % 32 | c; });
  table.add("v_lshl_add_u32", [](U32 a, U32 by, U32 c) { return (a << by % 32) + c; });
  table.add("v_lshl_add_u64", [](U64 a, U32 by, U64 c) { return (a << by % 8) + c; });
  table.add("v_add_lshl_u32", [](U32 a, U32 b, U32 by) { return (a + b) << by % 32; });
}

}  // namespace

void add_integer_operations(Operations& table) {
  add_ordered<U16>(table, "u16");
  add_ordered<I16>(table, "i16");
  add_ordered<U32>(table, "u32");
  add_ordered<I32>(table, "i32");
  add_comparisons<U64>(table, "u64");
  add_comparisons<I64>(table, "i64");
  add_bitwise<U16>(table, "b16");
  add_bitwise<U32>(table, "b32");
  add_bitwise<U64>(table, "b64");
  add_wrapping<U16>(table, "u16 i16");
  add_wrapping<U32>(table, "u32 i32");
  add_products(table);
  add_carries(table);
  add_bit_fields(table);
  add_fused(table);
}

}  // namespace treadle::emulator
