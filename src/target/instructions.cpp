#include "target/instructions.h"

#include <algorithm>
#include <array>

namespace treadle::target {

std::span<const DotInstruction> dot_instructions() {
  static constexpr std::array<DotInstruction, 5> kRows = {{
      {"vpdpbusd", "avx512vnni", 4},
      {"vpdpbusd-avx", "avxvnni", 4},
      // Deep, so that several results are added in 16 bits before one widening.
      {"vpmaddubsw", "avx2", 16},
      {"dot4", "int8-dot", 4},
      {"bytewise", "", 4},
  }};
  return kRows;
}

const DotInstruction& best_dot_instruction(const Target& target) {
  return *std::ranges::find_if(dot_instructions(), [&](const DotInstruction& row) {
    return row.feature.empty() || target.has(std::string(row.feature));
  });
}

}  // namespace treadle::target
