// A package's CPU kernels as part of the program, from `treadle compile --emit`, so that no code is loaded.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "runtime/drivers/driver.h"
#include "support/files.h"

namespace treadle::runtime {

// Of the structures below, which the compiler writes into a model library. Every field has 64 bits.
inline constexpr uint64_t kLinkedCodeFormat = 1;

struct LinkedKernel {
  const char* name;
  void (*entry)();
};

struct LinkedModule {
  uint64_t checksum;  // of the module that it stands for, as the package holds it
  uint64_t kernel_count;
  const LinkedKernel* kernels;
};

struct LinkedCode {
  uint64_t format;
  uint64_t module_count;
  const LinkedModule* modules;
};

// What the CPU device would have made of `code`. Throws, naming the package, if `linked` does not hold that very code.
std::unique_ptr<Module> find_linked_module(const LinkedCode& linked, std::string_view code, const Path& package);

}  // namespace treadle::runtime
