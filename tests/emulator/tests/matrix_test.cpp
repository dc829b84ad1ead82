// Fills registers as the tables of AMD's Matrix Instruction Calculator say, and expects the plain product.
#include <bit>
#include <cstdio>

#include "emulator/statement.h"
#include "emulator/tests/snippet.h"
#include "support/float16.h"
#include "support/testing.h"

namespace treadle::emulator {
namespace {

// For each lane, the row and column of the element in each of its places.
using LaneMap = std::vector<std::vector<std::pair<int, int>>>;

LaneMap read_map(const std::string& table, char matrix) {
  const std::string text = read_file(test::test_data() / "amd-matrix-layouts" / cat(table, '-', matrix, ".csv"));
  LaneMap map;
  for (const std::string_view line : split(text, "\r\n")) {
    if (line.starts_with("lane")) continue;
    auto& places = map.emplace_back();
    for (const std::string_view cell : split(line.substr(line.find(',')), ",")) {
      auto& [row, column] = places.emplace_back();
      EXPECT_EQ(std::sscanf(cat(cell).c_str(), "%*c[%d][%d]", &row, &column), 2) << cell;
    }
  }
  return map;
}

// From -7 to 7, which every format holds exactly.
int element(int matrix, int row, int column) {
  return static_cast<int>((static_cast<uint32_t>(matrix * 4099 + row * 67 + column + 1) * 2654435761U >> 9) * 40503 %
                          15) -
         7;
}

struct Case {
  std::string gpu;
  std::string table;
  int depth;

  std::string opcode() const { return table.substr(table.find('-') + 1); }
  bool is_integer() const { return table.ends_with("i8") || table.ends_with("iu8"); }
  int bits() const { return table.ends_with("f16") ? 16 : 8; }

  uint32_t encode(int value) const {
    const uint32_t half = float_to_f16(static_cast<float>(value));
    if (bits() == 16) return half;
    if (is_integer() || value == 0) return value & 0xFF;
    const uint32_t bias = gpu == "gfx942" ? 8 : 7;
    return (half >> 8 & 0x80) | (((half & 0x7FFF) >> 7) - ((15 - bias) << 3));
  }
  uint32_t encode_sum(int value) const {
    return is_integer() ? value : std::bit_cast<uint32_t>(static_cast<float>(value));
  }

  int count_wrong_sums(const LaneMap& a, const LaneMap& b, const LaneMap& d) const {
    Threads threads(d.size());
    for (size_t lane = 0; lane < d.size(); ++lane) {
      for (size_t place = 0; place < a[lane].size(); ++place) {
        const size_t at = place * bits();
        threads[lane][at / 32] |= encode(element(0, a[lane][place].first, a[lane][place].second)) << at % 32;
        threads[lane][8 + at / 32] |= encode(element(1, b[lane][place].first, b[lane][place].second)) << at % 32;
      }
      for (size_t word = 0; word < d[lane].size(); ++word) {
        threads[lane][16 + word] = encode_sum(element(2, d[lane][word].first, d[lane][word].second));
      }
    }
    const size_t last = a[0].size() * bits() / 32 - 1;
    const std::string sums = cat("v[16:", 15 + d[0].size(), "]");
    threads = run(gpu,
                  cat(opcode(), " ", sums, ", v[0:", last, "], v[8:", 8 + last, "], ", sums,
                      table.ends_with("iu8") ? " neg_lo:[1,1,0]" : ""),
                  threads);
    int wrong = 0;
    for (size_t lane = 0; lane < d.size(); ++lane) {
      for (size_t word = 0; word < d[lane].size(); ++word) {
        const auto [row, column] = d[lane][word];
        int sum = element(2, row, column);
        for (int k = 0; k < depth; ++k) sum += element(0, row, k) * element(1, k, column);
        wrong += threads[lane][16 + word] != encode_sum(sum);
      }
    }
    return wrong;
  }
};

const Case kCases[] = {
    {"gfx1100", "rdna3-v_wmma_f32_16x16x16_f16", 16},     {"gfx1100", "rdna3-v_wmma_i32_16x16x16_iu8", 16},
    {"gfx1201", "rdna4-v_wmma_f32_16x16x16_f16", 16},     {"gfx1201", "rdna4-v_wmma_i32_16x16x16_iu8", 16},
    {"gfx1201", "rdna4-v_wmma_f32_16x16x16_fp8_fp8", 16}, {"gfx942", "cdna3-v_mfma_f32_16x16x16_f16", 16},
    {"gfx942", "cdna3-v_mfma_f32_32x32x8_f16", 8},        {"gfx942", "cdna3-v_mfma_i32_16x16x32_i8", 32},
    {"gfx942", "cdna3-v_mfma_f32_16x16x32_fp8_fp8", 32},  {"gfx942", "cdna3-v_mfma_f32_32x32x16_fp8_fp8", 16},
};

TEST(MatrixLayouts, AgreeWithAmdsTables) {
  SKIP_WITHOUT_TEST_DATA();
  for (const Case& each : kCases) {
    EXPECT_EQ(each.count_wrong_sums(read_map(each.table, 'A'), read_map(each.table, 'B'), read_map(each.table, 'D')), 0)
        << each.table;
  }
}

TEST(MatrixLayouts, ASwappedLaneMapGivesWrongSums) {
  SKIP_WITHOUT_TEST_DATA();
  const auto swapped = [](LaneMap map) {
    for (size_t lane = 0; lane < map.size(); lane += 2) std::swap(map[lane], map[lane + 1]);
    return map;
  };
  for (const Case& each : {kCases[0], kCases[2], kCases[5]}) {
    const LaneMap a = read_map(each.table, 'A');
    const LaneMap b = read_map(each.table, 'B');
    const LaneMap d = read_map(each.table, 'D');
    EXPECT_GT(each.count_wrong_sums(swapped(a), b, d), 200) << each.table;
    EXPECT_GT(each.count_wrong_sums(a, b, swapped(d)), 200) << each.table;
  }
}

}  // namespace
}  // namespace treadle::emulator
