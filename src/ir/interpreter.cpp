#include "ir/interpreter.h"

#include "ir/interpreter_program.h"
#include "ir/verify.h"
#include "support/error.h"

namespace treadle::ir {

void interpret(const Kernel& kernel, std::span<const std::span<std::byte>> arguments,
               std::span<const int32_t> scalars) {
  verify(kernel);
  if (std::ssize(arguments) < kernel.argument_count() || scalars.size() != kernel.scalars.size()) {
    fail("kernel ", kernel.name, " takes ", kernel.argument_count(), " arguments and ", kernel.scalars.size(),
         " scalars, but got ", arguments.size(), " and ", scalars.size());
  }
  for (size_t i = 0; i < scalars.size(); ++i) {
    const Node& scalar = *kernel.scalars[i];
    if (scalars[i] < scalar.bounds.low || scalars[i] > scalar.bounds.high) {
      fail("kernel ", kernel.name, ": scalar ", scalar.name, " is ", scalars[i], ", outside its bounds ",
           scalar.bounds.low, "..", scalar.bounds.high);
    }
  }
  if (kernel.stage == Stage::kPerLane) {
    interpreter::run_lanes(kernel, arguments, scalars);
  } else {
    interpreter::run_blocks(kernel, arguments, scalars);
  }
}

}  // namespace treadle::ir
