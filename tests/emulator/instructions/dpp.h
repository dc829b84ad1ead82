// Data-parallel primitives: modifiers that make an instruction take its first source from another lane.
#pragma once

#include <optional>

#include "emulator/statement.h"
#include "emulator/wave.h"

namespace treadle::emulator {

struct Dpp {
  std::array<int8_t, kMostLanes> sources;  // -1 for none
  uint64_t enabled = 0;
  bool missing_is_zero = false;  // or else that lane is not written
  bool fetches_inactive = false;

  // Returns the lanes to write.
  uint64_t apply(Lanes& values, int lanes, uint64_t exec) const;
};

std::optional<Dpp> take_dpp(Statement& statement);

}  // namespace treadle::emulator
