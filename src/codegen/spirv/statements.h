// Emits a kernel's statements as SPIR-V's structured control flow.
#pragma once

#include "codegen/spirv/builder.h"
#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen::spirv {

// Fills an empty builder with all that the entry point declares and does.
void emit_body(const ir::Kernel& kernel, const target::Target& target, Builder& builder);

}  // namespace treadle::codegen::spirv
