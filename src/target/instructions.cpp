#include "target/instructions.h"

#include <algorithm>
#include <array>

namespace treadle::target {

std::span<const DotInstruction> dot_instructions() {
  static constexpr std::array<DotInstruction, 8> kRows = {{
      {"vpdpbusd", "avx512vnni", 4},
      {"vpdpbusd-avx", "avxvnni", 4},
      // Deep, so that several results are added in 16 bits before one widening.
      {"vpmaddubsw", "avx2", 16},
      {"usmmla", "i8mm", 8, 2},
      // Twice the instruction's depth, so that a word of 4-bit weights is one row's, and a mask unpacks it.
      {"usdot", "i8mm", 8},
      {"sdot", "dotprod", 8},
      {"dot4", "int8-dot", 4},
      {"bytewise", "", 4},
  }};
  return kRows;
}

const DotInstruction& best_dot_instruction(const Target& target, int64_t tokens) {
  return *std::ranges::find_if(dot_instructions(), [&](const DotInstruction& row) {
    return tokens % row.tokens == 0 && (row.feature.empty() || target.has(std::string(row.feature)));
  });
}

}  // namespace treadle::target
