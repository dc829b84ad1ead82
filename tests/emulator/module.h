// A code object in a GPU's memory, and the launching of its kernels.
#pragma once

#include <array>
#include <map>
#include <string>

#include "emulator/code_object.h"
#include "emulator/memory.h"
#include "emulator/program.h"

namespace treadle::emulator {

using Extents = std::array<uint32_t, 3>;

struct Launch {
  Extents groups = {1, 1, 1};
  Extents threads = {1, 1, 1};
  uint32_t dynamic_lds_bytes = 0;
  std::string arguments;  // laid out as the metadata says, without the hidden ones
};

class Module {
 public:
  Module(const void* file, const Processor& processor, Memory& memory);

  // Null if there is none.
  const Kernel* find(std::string_view name) const;
  // Throws if the runtime would refuse the launch.
  void check(const Kernel& kernel, const Launch& launch) const;
  // Runs the workgroups one after another, and the waves of each in turn from barrier to barrier.
  Tally run(const Kernel& kernel, const Launch& launch);

 private:
  void run_group(const Kernel& kernel, const Launch& launch, const Extents& group, uint64_t arguments, Tally& tally);

  const Processor& processor_;
  Memory& memory_;
  CodeObject object_;
  ScopedAllocation image_;
  std::map<const Kernel*, Program> programs_;
};

}  // namespace treadle::emulator
