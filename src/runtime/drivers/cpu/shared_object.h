// Modules of machine code for this processor.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/drivers/cpu/thread_pool.h"
#include "runtime/drivers/driver.h"

namespace treadle::runtime::cpu {

struct NativeKernel final : Kernel {
  NativeKernel(KernelInfo info, Entry entry) : info(std::move(info)), entry(entry) {}

  KernelInfo info;
  Entry entry;
};

// Gives null if there is no kernel of that name. Several threads may call it at once.
using FindEntry = std::function<Entry(const std::string& name)>;

// Its kernels are NativeKernels.
std::unique_ptr<Module> make_native_module(FindEntry find);
// The native module of an ELF shared object in memory.
std::unique_ptr<Module> load_shared_object(std::string_view code);

}  // namespace treadle::runtime::cpu
