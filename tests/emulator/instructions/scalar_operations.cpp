// Integer arithmetic that only the scalar unit has. Most of it sets SCC.
#include <algorithm>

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
Flagged<T> nonzero(T value) {
  return {value, value != 0};
}

Flagged<I32> with_overflow(I64 wide) { return {static_cast<I32>(wide), wide != static_cast<I32>(wide)}; }

template <typename T>
void add_bitwise(Operations& table, std::string_view suffix) {
  constexpr U32 kBits = 8 * sizeof(T);
  table.set_suffixes(suffix);
  table.add("s_not_#", [](T a) { return nonzero(~a); });
  table.add("s_and_#", [](T a, T b) { return nonzero(a & b); });
  table.add("s_or_#", [](T a, T b) { return nonzero(a | b); });
  table.add("s_xor_#", [](T a, T b) { return nonzero(a ^ b); });
  table.add("s_nand_#", [](T a, T b) { return nonzero(~(a & b)); });
  table.add("s_nor_#", [](T a, T b) { return nonzero(~(a | b)); });
  table.add("s_xnor_#", [](T a, T b) { return nonzero(~(a ^ b)); });
  table.add("s_andn2_# s_and_not1_#", [](T a, T b) { return nonzero(a & ~b); });
  table.add("s_orn2_# s_or_not1_#", [](T a, T b) { return nonzero(a | ~b); });
  table.add("s_lshl_#", [](T a, U32 by) { return nonzero(a << by % kBits); });
  table.add("s_lshr_#", [](T a, U32 by) { return nonzero(a >> by % kBits); });
  table.add("s_bcnt1_i32_#", [](T a) { return nonzero(std::popcount(a)); });
  table.add("s_cselect_#", [](T a, T b, bool first) { return first ? a : b; });
  table.add("s_bitcmp0_#", [](T a, U32 index) { return !bit(a, index % kBits); });
  table.add("s_bitcmp1_#", [](T a, U32 index) { return bit(a, index % kBits); });
  table.add("", [](U32 index, T a) { return a & ~(T{1} << index % kBits); });
  table.add_accumulating("s_bitset0_#");
  table.add("", [](U32 index, T a) { return a | T{1} << index % kBits; });
  table.add_accumulating("s_bitset1_#");
}

// T is signed or not, and Short is its 16-bit immediate.
template <typename T, typename Short>
void add_ordered(Operations& table, std::string_view suffix) {
  table.set_suffixes(suffix);
  table.add("s_min_#", [](T a, T b) { return Flagged<T>{std::min(a, b), a < b}; });
  table.add("s_max_#", [](T a, T b) { return Flagged<T>{std::max(a, b), a > b}; });
  table.add("s_cmpk_eq_#", [](T a, Short b) { return a == b; });
  table.add("s_cmpk_lg_#", [](T a, Short b) { return a != b; });
  table.add("s_cmpk_lt_#", [](T a, Short b) { return a < b; });
  table.add("s_cmpk_le_#", [](T a, Short b) { return a <= b; });
  table.add("s_cmpk_gt_#", [](T a, Short b) { return a > b; });
  table.add("s_cmpk_ge_#", [](T a, Short b) { return a >= b; });
}

// `place` holds the first bit in its low half and the count in its high half.
template <typename T>
Flagged<T> extract(T value, U32 place) {
  const U32 count = std::min<U32>(field(place, 16, 7), 64);
  const T shifted = value >> place % (8 * sizeof(T));
  return nonzero<T>(std::is_signed_v<T> ? sign_extend(shifted, count) : field(shifted, 0, count));
}

template <int kBy>
void add_shifted_sum(Operations& table, std::string_view name) {
  table.add(name, [](U32 a, U32 b) {
    const U64 sum = (U64{a} << kBy) + b;
    return Flagged<U32>{static_cast<U32>(sum), sum >> 32 != 0};
  });
}

}  // namespace

void add_scalar_operations(Operations& table) {
  add_bitwise<U32>(table, "b32");
  add_bitwise<U64>(table, "b64");
  add_ordered<U32, U16>(table, "u32");
  add_ordered<I32, I16>(table, "i32");
  add_shifted_sum<1>(table, "s_lshl1_add_u32");
  add_shifted_sum<2>(table, "s_lshl2_add_u32");
  add_shifted_sum<3>(table, "s_lshl3_add_u32");
  add_shifted_sum<4>(table, "s_lshl4_add_u32");
  table.add("s_add_i32 s_add_co_i32", [](I32 a, I32 b) { return with_overflow(I64{a} + b); });
  table.add("s_sub_i32 s_sub_co_i32", [](I32 a, I32 b) { return with_overflow(I64{a} - b); });
  table.add("", [](I16 a, I32 b) { return with_overflow(I64{a} + b); });
  table.add_accumulating("s_addk_i32 s_addk_co_i32");
  table.add("", [](I16 a, U32 b) { return a * b; });
  table.add_accumulating("s_mulk_i32");
  table.add("s_add_nc_u64", [](U64 a, U64 b) { return a + b; });
  table.add("s_sub_nc_u64", [](U64 a, U64 b) { return a - b; });
  table.add("s_mul_u64", [](U64 a, U64 b) { return a * b; });
  table.add("s_abs_i32", [](I32 a) { return nonzero<U32>(a < 0 ? -I64{a} : a); });
  table.add("s_ashr_i32", [](I32 a, U32 by) { return nonzero(a >> by % 32); });
  table.add("s_ashr_i64", [](I64 a, U32 by) { return nonzero(a >> by % 64); });
  table.add("s_bfe_u32", [](U32 a, U32 place) { return extract(a, place); });
  table.add("s_bfe_i32", [](I32 a, U32 place) { return extract(a, place); });
  table.add("s_bfe_u64", [](U64 a, U32 place) { return extract(a, place); });
  table.add("s_bfe_i64", [](I64 a, U32 place) { return extract(a, place); });
  table.add("s_sext_i32_i8", [](U32 a) -> U32 { return sign_extend(a, 8); });
  table.add("s_pack_ll_b32_b16", [](U32 a, U32 b) { return (a & 0xFFFF) | b << 16; });
  table.add("s_pack_lh_b32_b16", [](U32 a, U32 b) { return (a & 0xFFFF) | (b & 0xFFFF0000); });
  table.add("s_pack_hl_b32_b16", [](U32 a, U32 b) { return a >> 16 | b << 16; });
  table.add("s_pack_hh_b32_b16", [](U32 a, U32 b) { return a >> 16 | (b & 0xFFFF0000); });
}

}  // namespace treadle::emulator
