// What a thread starts with: the launch's push constants, and its own place in the launch.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/spirv/types.h"
#include "ir/kernel.h"

namespace treadle::codegen::spirv {

// Every block may use these values.
struct Inputs {
  std::vector<Id> addresses;            // of the arguments: the low word and the high word
  std::map<std::string, Id> variables;  // the scalars, the group, and the parts of `thread`
  // The thread's id. Where subgroups matter it is subgroup * size + lane, so that a quotient of it can be seen to be
  // uniform, and a remainder to be the lane.
  ir::Expr thread;
};

// Call it before emitting any statement.
Inputs read_inputs(const ir::Kernel& kernel, size_t push_constant_bytes, Builder& builder, Types& types);

}  // namespace treadle::codegen::spirv
