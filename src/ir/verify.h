// What each stage of a kernel may contain. The rules that depend on values are the interpreter's to check.
#pragma once

#include "ir/kernel.h"

namespace treadle::ir {

// Throws an Error that names the kernel, the loop or block, and the rule that it breaks.
void verify(const Kernel& kernel);

}  // namespace treadle::ir
