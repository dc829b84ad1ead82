#pragma once

#include <array>
#include <span>
#include <vector>

#include "ir/interpreter_value.h"
#include "ir/matrix.h"

namespace treadle::ir::interpreter {

// Each lane's sum at `place`, given each lane's operands as Op::kMatrix lists them.
std::vector<Value> multiply(const MatrixInstruction& instruction, const std::vector<std::vector<Value>>& operands,
                            int64_t place, const std::array<std::vector<Value>, 2>& tiles = {});

}  // namespace treadle::ir::interpreter
