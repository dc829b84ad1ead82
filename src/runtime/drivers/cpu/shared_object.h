// Kernels in an ELF shared object, loaded from memory.
#pragma once

#include <memory>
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

// Its kernels are NativeKernels.
std::unique_ptr<Module> load_shared_object(std::string_view code);

}  // namespace treadle::runtime::cpu
