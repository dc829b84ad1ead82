#include "codegen/llvm/machine_code.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Error.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <array>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <type_traits>

#include "support/error.h"

namespace treadle::codegen::llvm_ir {
namespace {

// The schedule has tiled, unrolled and vectorized. What is left is to put register buffers in registers, share and
// hoist values, and tidy up.
constexpr const char* kPasses =
    "function(sroa<modify-cfg>,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse,adce)";

// The schedule's order of instructions fits the registers, and these two passes would change it.
void set_options() {
  const std::array options = {"treadle", "-enable-misched=false", "-x86-machine-combiner=false"};
  LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
}

// Guards LLVM's process-wide state, which the first call sets up.
std::shared_mutex& llvm_mutex() {
  static std::shared_mutex mutex;
  [[maybe_unused]] static const bool kReady = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    set_options();
    return true;
  }();
  return mutex;
}

template <typename Handle>
auto own(Handle handle, void (*dispose)(Handle)) {
  return std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>(handle, dispose);
}

// For the calls that return true on failure and allocate a message.
void check(std::string_view step, const std::function<LLVMBool(char**)>& call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const auto owner = own(message, LLVMDisposeMessage);
  if (failed) fail("LLVM failed to ", step, ", which is a bug in Treadle: ", message);
}

auto create_target_machine(const Machine& machine) {
  LLVMTargetRef target = nullptr;
  check("find its target",
        [&](char** message) { return LLVMGetTargetFromTriple(machine.triple.c_str(), &target, message); });
  return own(
      LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.processor.c_str(), machine.features.c_str(),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault),
      LLVMDisposeTargetMachine);
}

void describe_machine(LLVMModuleRef module, const Machine& machine, LLVMTargetMachineRef target_machine) {
  LLVMSetTarget(module, machine.triple.c_str());
  LLVMSetModuleDataLayout(module, own(LLVMCreateTargetDataLayout(target_machine), LLVMDisposeTargetData).get());
  for (Value function = LLVMGetFirstFunction(module); function != nullptr; function = LLVMGetNextFunction(function)) {
    if (LLVMIsDeclaration(function) != 0) continue;
    for (const auto& [name, value] : machine.attributes) {
      LLVMAddTargetDependentFunctionAttr(function, name.c_str(), value.c_str());
    }
  }
}

void optimise(LLVMModuleRef module, LLVMTargetMachineRef target_machine) {
  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(module, kPasses, target_machine, options.get())) {
    fail("LLVM failed to optimise a kernel: ", own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

}  // namespace

std::string compile(Builder& builder, const Machine& machine, CodeForm form) {
  const std::shared_lock lock(llvm_mutex());
  LLVMModuleRef module = builder.module();
  const auto target_machine = create_target_machine(machine);
  describe_machine(module, machine, target_machine.get());
  check("verify a kernel", [&](char** message) { return LLVMVerifyModule(module, LLVMReturnStatusAction, message); });
  optimise(module, target_machine.get());

  // Comments mark loops and spills.
  LLVMSetTargetMachineAsmVerbosity(target_machine.get(), form == CodeForm::kAssembly ? 1 : 0);
  const LLVMCodeGenFileType file_type = form == CodeForm::kAssembly ? LLVMAssemblyFile : LLVMObjectFile;
  LLVMMemoryBufferRef code = nullptr;
  check("emit a kernel", [&](char** message) {
    return LLVMTargetMachineEmitToMemoryBuffer(target_machine.get(), module, file_type, message, &code);
  });
  const auto owner = own(code, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(code), LLVMGetBufferSize(code)};
}

void with_llvm_to_itself(const std::function<void()>& action) {
  const std::unique_lock lock(llvm_mutex());
  action();
  set_options();
}

}  // namespace treadle::codegen::llvm_ir
