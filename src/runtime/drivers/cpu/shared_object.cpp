#include "runtime/drivers/cpu/shared_object.h"

#include "runtime/drivers/elf_header.h"
#include "support/error.h"
#include "support/platform.h"

namespace treadle::runtime::cpu {
namespace {

class NativeModule final : public Module {
 public:
  explicit NativeModule(FindEntry find) : find_(std::move(find)) {}

  std::unique_ptr<Kernel> kernel(const KernelInfo& info) override {
    const Entry entry = find_(info.entry);
    if (entry == nullptr) fail("cpu: the module has no kernel named '", info.entry, "'; compile the model again");
    return std::make_unique<NativeKernel>(info, entry);
  }

 private:
  FindEntry find_;
};

}  // namespace

std::unique_ptr<Module> make_native_module(FindEntry find) { return std::make_unique<NativeModule>(std::move(find)); }

std::unique_ptr<Module> load_shared_object(std::string_view code) {
  constexpr const char* kFailure = "cpu: the kernels cannot be loaded: ";
  if (!elf_machine(code)) fail(kFailure, "the code is not a whole ELF shared object; compile the model again");
  try {
    return make_native_module([library = platform::load_code(code)](const std::string& name) {
      return reinterpret_cast<Entry>(platform::find_symbol(library.get(), name.c_str()));
    });
  } catch (const Error& error) {
    fail(kFailure, error.what(), "; if this system forbids loading code, link the model in (treadle compile --emit)");
  }
}

}  // namespace treadle::runtime::cpu
