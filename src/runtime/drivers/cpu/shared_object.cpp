#include "runtime/drivers/cpu/shared_object.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "support/error.h"

namespace treadle::runtime::cpu {
namespace {

[[noreturn]] void fail_to_load(std::string_view cause) { fail("cpu: the kernels cannot be loaded: ", cause); }

[[noreturn]] void fail_with_errno() { fail_to_load(std::generic_category().message(errno)); }

// The system's loader crashes on a file that is cut short. The section headers come last.
void check_whole(std::string_view code) {
  Elf64_Ehdr header{};
  if (code.size() >= sizeof header && code.starts_with(ELFMAG)) {
    std::memcpy(&header, code.data(), sizeof header);
    const uint64_t table_bytes = uint64_t{header.e_shnum} * header.e_shentsize;
    if (header.e_shoff <= code.size() && table_bytes <= code.size() - header.e_shoff) return;
  }
  fail_to_load("the code is not a whole ELF shared object; compile the model again");
}

// A file with no name on any disk, so a read-only or no-exec file system does not matter.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("treadle-kernels", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail_with_errno();
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return cat("/proc/self/fd/", descriptor_); }

  void append(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t put = write(descriptor_, bytes.data(), bytes.size());
      if (put < 0 && errno != EINTR) fail_with_errno();
      if (put > 0) bytes.remove_prefix(put);
    }
  }

  void take_higher_number() {
    const int higher = fcntl(descriptor_, F_DUPFD_CLOEXEC, descriptor_ + 1);
    if (higher < 0) fail_with_errno();
    close(std::exchange(descriptor_, higher));
  }

 private:
  int descriptor_;
};

class SharedObject final : public Module {
 public:
  explicit SharedObject(std::string_view code) {
    check_whole(code);
    file_.append(code);
    // dlopen knows a library by its path. This file stays open so that its number is not used again, but other
    // code in the process may have loaded a library the same way and closed its own.
    while (void* stale = dlopen(file_.path().c_str(), RTLD_NOW | RTLD_NOLOAD)) {
      dlclose(stale);
      file_.take_higher_number();
    }
    library_ = dlopen(file_.path().c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library_ == nullptr) fail_to_load(dlerror());
  }
  SharedObject(const SharedObject&) = delete;
  SharedObject& operator=(const SharedObject&) = delete;
  ~SharedObject() override { dlclose(library_); }

  std::unique_ptr<Kernel> kernel(const KernelInfo& info) override {
    void* entry = dlsym(library_, info.entry.c_str());
    if (entry == nullptr) fail("cpu: the module has no kernel named '", info.entry, "'; compile the model again");
    return std::make_unique<NativeKernel>(info, reinterpret_cast<Entry>(entry));
  }

 private:
  MemoryFile file_;
  void* library_ = nullptr;
};

}  // namespace

std::unique_ptr<Module> load_shared_object(std::string_view code) { return std::make_unique<SharedObject>(code); }

}  // namespace treadle::runtime::cpu
