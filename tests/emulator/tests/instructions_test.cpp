// The encodings whose meaning is easy to get wrong, against values worked out by hand.
#include <gtest/gtest.h>

#include "emulator/tests/snippet.h"

namespace treadle::emulator {
namespace {

struct Example {
  const char* gpu;
  const char* body;
  std::array<uint32_t, 4> before;  // v0 to v3
  uint32_t v0;
};

// As f16, 1 is 3C00, 2 is 4000, 3 is 4200, 4 is 4400 and 6 is 4600.
constexpr Example kExamples[] = {
    {"gfx1100",
     "v_pk_fma_f16 v0, v1, 2.0, v2 op_sel:[1,0,0] op_sel_hi:[0,0,1] neg_hi:[0,0,1]",
     {0, 0x3C004000, 0x3C004400},
     0x42004600},
    {"gfx1100", "v_pk_add_f16 v0, v1, 1.0", {0, 0x40004000}, 0x40004200},
    {"gfx1100",
     "v_fma_mixhi_f16 v0, v1, v2, -|v3| op_sel:[1,0,0] op_sel_hi:[1,0,1]",
     {0x1234, 0x42000000, 0x40000000, 0xC000},
     0x44001234},
    {"gfx1100", "v_add_f16 v0.h, v1.l, v1.h", {0x1234, 0x3C004000}, 0x42001234},
    {"gfx1100", "v_cvt_f16_f32 v0.l, v1", {0x12340000, 0x3F800000}, 0x12343C00},
    {"gfx942", "v_cvt_f16_f32 v0, v1", {0x12340000, 0x3F800000}, 0x3C00},
    {"gfx942",
     "v_add_u32_sdwa v0, sext(v1), v2 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_2 src1_sel:WORD_1",
     {0x1234, 0x00FE0000, 0x00070000},
     0x00051234},
    {"gfx942",
     "v_pk_mul_f32 v[0:1], v[0:1], v[2:3] op_sel:[1,0] op_sel_hi:[0,1]\n v_sub_f32 v0, v0, v1",
     {0x3F800000, 0x40000000, 0x40400000, 0x40800000},
     0x40000000},
    {"gfx942", "v_accvgpr_write_b32 a0, v1\n v_accvgpr_mov_b32 a1, a0\n v_accvgpr_read_b32 v0, a1", {0, 7}, 7},
    {"gfx1100", "v_dual_mov_b32 v1, v2 :: v_dual_add_nc_u32 v0, v1, v3", {0, 1, 20, 300}, 301},
    {"gfx1100", "v_dot4_i32_iu8 v0, v1, v2, v3 neg_lo:[0,1,0]", {0, 0x02FF, 0x03FF, 1000}, 751},
    {"gfx1100", "v_perm_b32 v0, v1, v2, v3", {0, 0x88776655, 0x44332211, 0x0B0C0500}, 0xFF006611},
    {"gfx1100", "v_add_f32 v0, v1, v1 clamp", {0, 0x40000000}, 0x3F800000},
    {"gfx1100", "v_sub_nc_u32 v0, v1, v2 clamp", {9, 1, 2}, 0},
    {"gfx1100", "v_exp_f32 v0, v1", {9, 0xC3020000}, 0},  // 2^-130 is flushed
    {"gfx1201", "v_add_co_u32 v1, vcc_lo, v1, v2\n v_add_co_ci_u32 v0, null, v3, 0, vcc_lo", {0, 0xFFFFFFFF, 1, 5}, 6},
    {"gfx1201",
     "s_movk_i32 s6, 0xfffe\n s_cmp_lt_i32 s6, 0\n s_cselect_b32 s6, s6, 1\n v_mov_b32 v0, s6",
     {},
     0xFFFFFFFE},
    {"gfx1100", "global_load_d16_hi_i8 v0, v33, s[4:5] offset:4\n s_waitcnt vmcnt(0)", {0x1234, 0x80}, 0xFF801234},
};

TEST(Instructions, GiveWhatTheManualsSay) {
  for (const Example& example : kExamples) {
    Threads threads(1);
    std::copy(example.before.begin(), example.before.end(), threads[0].begin());
    EXPECT_EQ(run(example.gpu, example.body, threads)[0][0], example.v0) << example.body;
  }
}

TEST(Instructions, MoveValuesBetweenLanes) {
  const Threads threads = run("gfx1100", R"(
      v_mov_b32_dpp v0, v32 row_shr:1
      v_mov_b32_dpp v1, v32 row_xmask:4 bank_mask:0x3
      v_mov_b32_dpp v2, v32 quad_perm:[1,0,3,2]
      s_mov_b32 s6, 0x76543210
      v_permlanex16_b32 v3, v32, s6, 0xfedcba98
      ds_swizzle_b32 v4, v32 offset:swizzle(SWAP,8)
      v_mul_u32_u24 v5, 12, v32
      ds_bpermute_b32 v5, v5, v32
      v_mbcnt_lo_u32_b32 v6, -1, 0
      s_waitcnt lgkmcnt(0))",
                              Threads(64));
  for (uint32_t id = 0; id < 64; ++id) {
    const std::vector<uint32_t> expected = {
        id % 16 == 0 ? 0 : id - 1, id % 16 < 8 ? id ^ 4 : 0, id ^ 1, id ^ 16, id ^ 8, (id & 32) + 3 * id % 32, id % 32};
    EXPECT_EQ(std::vector(threads[id].begin(), threads[id].begin() + 7), expected) << id;
  }
}

TEST(Instructions, LoopUnderAnExecutionMask) {
  const Threads threads = run("gfx942", R"(
      v_cmp_lt_u32 vcc, 2, v32
      s_and_saveexec_b64 s[6:7], vcc
    again:
      v_add_u32 v0, 3, v0
      v_cmp_ge_u32 vcc, v0, v32
      s_andn2_b64 exec, exec, vcc
      s_cbranch_execnz again
      s_mov_b64 exec, s[6:7])",
                              Threads(100));
  for (uint32_t id = 0; id < 100; ++id) EXPECT_EQ(threads[id][0], id <= 2 ? 0 : (id + 2) / 3 * 3);
}

}  // namespace
}  // namespace treadle::emulator
