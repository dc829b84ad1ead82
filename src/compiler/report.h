// What can be known of a library's kernels without a device. docs/targets.md describes the fields.
#pragma once

#include <span>
#include <string>

#include "compiler/count_work.h"
#include "compiler/kernel_set.h"

namespace treadle::compiler {

// As JSON. `algorithms` are those of the set's entries.
std::string report_on(const KernelSet& kernels, std::span<const ir::Kernel> algorithms, const runtime::Library& library,
                      const target::Target& target, int max_context);

}  // namespace treadle::compiler
