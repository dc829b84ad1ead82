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
#include <optional>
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

// The first two turn off passes that would change the schedule's order of instructions, which fits the registers.
constexpr std::array kDefaultOptions = {"-enable-misched=false", "-x86-machine-combiner=false", "-disable-lsr=false",
                                        "-nvptx-short-ptr"};

// LLVM's process-wide state. Modules that need the same options are compiled at once.
class Llvm {
 public:
  static Llvm& instance() {
    static Llvm llvm;
    return llvm;
  }

  std::shared_lock<std::shared_mutex> share(const std::vector<std::string>& options) {
    for (;;) {
      if (std::shared_lock lock(mutex_); options_ == options) return lock;
      const std::unique_lock lock(mutex_);
      std::vector<const char*> words = {"treadle"};
      words.insert(words.end(), kDefaultOptions.begin(), kDefaultOptions.end());
      for (const std::string& option : options) words.push_back(option.c_str());
      LLVMParseCommandLineOptions(static_cast<int>(words.size()), words.data(), nullptr);
      options_ = options;
    }
  }

  void run_alone(const std::function<void()>& action) {
    const std::unique_lock lock(mutex_);
    options_.reset();
    action();
  }

 private:
  Llvm() {
    for (const auto start :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
          LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
          LLVMInitializeAArch64AsmPrinter, LLVMInitializeAMDGPUTargetInfo, LLVMInitializeAMDGPUTarget,
          LLVMInitializeAMDGPUTargetMC, LLVMInitializeAMDGPUAsmPrinter, LLVMInitializeNVPTXTargetInfo,
          LLVMInitializeNVPTXTarget, LLVMInitializeNVPTXTargetMC, LLVMInitializeNVPTXAsmPrinter}) {
      start();
    }
  }

  std::shared_mutex mutex_;
  std::optional<std::vector<std::string>> options_;  // empty while they are not ours
};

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

// Left to itself, LLVM prints its warnings, and ends the process at an error.
void note_error(LLVMDiagnosticInfoRef diagnostic, void* error) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  *static_cast<std::string*>(error) = own(LLVMGetDiagInfoDescription(diagnostic), LLVMDisposeMessage).get();
}

void optimise(LLVMModuleRef module, LLVMTargetMachineRef target_machine) {
  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(module, kPasses, target_machine, options.get())) {
    fail("LLVM failed to optimise a kernel: ", own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
  }
}

}  // namespace

std::string compile(Builder& builder, const Machine& machine, CodeForm form) {
  const auto lock = Llvm::instance().share(machine.options);
  LLVMModuleRef module = builder.module();
  const auto target_machine = create_target_machine(machine);
  describe_machine(module, machine, target_machine.get());
  check("verify a kernel", [&](char** message) { return LLVMVerifyModule(module, LLVMReturnStatusAction, message); });
  optimise(module, target_machine.get());

  // Comments mark loops and spills.
  LLVMSetTargetMachineAsmVerbosity(target_machine.get(), form == CodeForm::kAssembly ? 1 : 0);
  const LLVMCodeGenFileType file_type = form == CodeForm::kAssembly ? LLVMAssemblyFile : LLVMObjectFile;
  std::string error;
  LLVMContextSetDiagnosticHandler(builder.context(), note_error, &error);
  LLVMMemoryBufferRef code = nullptr;
  check("emit a kernel", [&](char** message) {
    return LLVMTargetMachineEmitToMemoryBuffer(target_machine.get(), module, file_type, message, &code);
  });
  const auto owner = own(code, LLVMDisposeMemoryBuffer);
  if (!error.empty()) fail("LLVM refused it: ", error);
  return {LLVMGetBufferStart(code), LLVMGetBufferSize(code)};
}

void with_llvm_to_itself(const std::function<void()>& action) { Llvm::instance().run_alone(action); }

}  // namespace treadle::codegen::llvm_ir
