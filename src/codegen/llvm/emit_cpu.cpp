#include "codegen/llvm/emit_cpu.h"

#include <memory>
#include <vector>

#include "codegen/llvm/aarch64.h"
#include "codegen/llvm/cpu_translator.h"
#include "codegen/llvm/link.h"
#include "codegen/llvm/x86.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::codegen {
namespace {

using llvm_ir::Builder;
using llvm_ir::Value;

int64_t scratch_bytes_of(const ir::Buffer& buffer) {
  return buffer.scope == ir::Scope::kShared ? round_up(buffer.bytes(), 64) : 0;
}

std::unique_ptr<llvm_ir::InstructionSet> instructions_of(Builder& build, const target::Target& target) {
  if (target.has("aarch64")) return std::make_unique<llvm_ir::Aarch64>(build, target);
  return std::make_unique<llvm_ir::X86>(build, target);
}

// The work is in a function of its own, because LLVM best understands that pointers do not overlap when they are
// parameters. It takes the arguments, the shared buffers, the scalars, and the range of groups.
Value define_body(Builder& build, const ir::Kernel& kernel, const target::Target& target) {
  std::vector<llvm_ir::Type> parameters(kernel.argument_count(), build.pointer_type());
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.scope == ir::Scope::kShared) parameters.push_back(build.pointer_type());
  }
  const size_t pointers = parameters.size();
  parameters.resize(pointers + kernel.scalars.size() + 2, build.integer_type(32));
  Value function = build.begin_function(cat(kernel.name, ".body"), parameters);
  LLVMSetLinkage(function, LLVMInternalLinkage);
  for (unsigned i = 1; i <= pointers; ++i) build.add_attribute(function, i, "noalias");

  const auto instructions = instructions_of(build, target);
  llvm_ir::CpuTranslator translator(build, *instructions, kernel);
  unsigned next = kernel.argument_count();
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.scope == ir::Scope::kShared) translator.place_buffer(buffer.name, LLVMGetParam(function, next++));
    if (buffer.scope != ir::Scope::kGlobal) continue;
    if (buffer.argument < 0) fail("global buffer ", buffer.name, " belongs to no argument");
    Value offset = build.integer(buffer.byte_offset, 64);
    translator.place_buffer(buffer.name,
                            build.advance(LLVMGetParam(function, buffer.argument), build.integer_type(8), offset));
  }
  for (const ir::Expr& scalar : kernel.scalars) translator.set_variable(scalar->name, LLVMGetParam(function, next++));
  translator.set_variable(ir::kThreadId, build.integer(0));
  const ir::Loop groups{.variable = ir::variable(ir::kGroupId, {0, INT32_MAX}), .body = kernel.body};
  translator.emit_range(groups, LLVMGetParam(function, next), LLVMGetParam(function, next + 1));
  LLVMBuildRetVoid(build.raw());
  return function;
}

void define_entry(Builder& build, const ir::Kernel& kernel, Value body) {
  enum Parameter : uint8_t { kBuffers, kScalars, kFirstGroup, kEndGroup, kScratch };
  llvm_ir::Type pointer = build.pointer_type();
  llvm_ir::Type word = build.integer_type(32);
  Value entry = build.begin_function(kernel.name, {pointer, pointer, word, word, pointer});
  const auto element = [&](Parameter array, llvm_ir::Type type, int64_t index) {
    return build.advance(LLVMGetParam(entry, array), type, build.integer(index, 64));
  };

  std::vector<Value> args;
  args.reserve(LLVMCountParams(body));
  for (int i = 0; i < kernel.argument_count(); ++i) {
    args.push_back(build.load(pointer, element(kBuffers, pointer, i), 8));
  }
  int64_t scratch_used = 0;
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.scope == ir::Scope::kShared) args.push_back(element(kScratch, build.integer_type(8), scratch_used));
    scratch_used += scratch_bytes_of(buffer);
  }
  for (int i = 0; i < std::ssize(kernel.scalars); ++i) args.push_back(build.load(word, element(kScalars, word, i), 4));
  args.push_back(LLVMGetParam(entry, kFirstGroup));
  args.push_back(LLVMGetParam(entry, kEndGroup));
  LLVMBuildCall2(build.raw(), LLVMGlobalGetValueType(body), body, args.data(), args.size(), "");
  LLVMBuildRetVoid(build.raw());
}

std::string emit(const ir::Kernel& kernel, const target::Target& target, llvm_ir::CodeForm form) {
  try {
    if (target.is_gpu()) fail("the CPU back end generates only x86-64 and AArch64 code");
    if (kernel.stage != ir::Stage::kPerLane) fail("it must be lowered to a per-lane kernel first");
    if (kernel.threads != 1) fail("a group on the CPU has one thread, not ", kernel.threads);
    Builder build(kernel.name);
    define_entry(build, kernel, define_body(build, kernel, target));
    return compile(build, target.has("aarch64") ? llvm_ir::aarch64_machine(target) : llvm_ir::x86_machine(target),
                   form);
  } catch (const Error& error) {
    fail("kernel ", kernel.name, " cannot be compiled for ", target.name, ": ", error.what());
  }
}

}  // namespace

std::string emit_cpu_object(const ir::Kernel& kernel, const target::Target& target) {
  return emit(kernel, target, llvm_ir::CodeForm::kObject);
}

std::string cpu_assembly(const ir::Kernel& kernel, const target::Target& target) {
  return emit(kernel, target, llvm_ir::CodeForm::kAssembly);
}

std::string link_cpu_module(std::span<const std::string> objects) { return llvm_ir::link_shared_object(objects); }

int64_t cpu_scratch_bytes(const ir::Kernel& kernel) {
  int64_t bytes = 0;
  for (const ir::Buffer& buffer : kernel.buffers) bytes += scratch_bytes_of(buffer);
  return bytes;
}

}  // namespace treadle::codegen
