#include "codegen/spirv/emit_spirv.h"

#include "codegen/spirv/optimize.h"
#include "codegen/spirv/statements.h"
#include "ir/verify.h"
#include "support/error.h"

namespace treadle::codegen {

std::string emit_spirv(const ir::Kernel& kernel, const target::Target& target) {
  ir::verify(kernel);
  try {
    if (kernel.stage != ir::Stage::kPerLane) fail("it is not per-lane; lower it first");
    spirv::Builder builder;
    spirv::emit_body(kernel, target, builder);
    const std::vector<uint32_t> words = spirv::optimize(builder.finish(kernel.name, kernel.threads));
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
  } catch (const Error& error) {
    fail("kernel ", kernel.name, " cannot become SPIR-V: ", error.what());
  }
}

std::string spirv_assembly(const ir::Kernel& kernel, const target::Target& target) {
  return spirv::disassemble(emit_spirv(kernel, target));
}

}  // namespace treadle::codegen
