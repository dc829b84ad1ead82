// Reads a linked AMDGPU code object, and checks what AMD's loader checks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "emulator/llvm_readers.h"
#include "emulator/statement.h"
#include "support/error.h"

namespace treadle::emulator {

struct Kernel {
  KernelMetadata metadata;
  uint64_t entry = 0;  // within the image
  std::string code;

  // From its descriptor, which is all that the hardware sees.
  RegisterCounts registers;
  uint32_t scratch_bytes = 0;  // for each lane
  int argument_register = -1;  // the first of the two that get the arguments' address, if any do
  int user_registers = 0;      // the workgroup's ids come after these
  uint32_t group_id_axes = 0;  // a bit for each of x, y and z that it wants
  int thread_id_axes = 1;
};

struct CodeObject {
  std::string image;  // the segments, as loaded
  std::vector<Kernel> kernels;
};

// A sound code object, but for another GPU.
class WrongProcessor : public Error {
 public:
  using Error::Error;
};

// As with hipModuleLoadData, only the headers tell how long the file is.
CodeObject read_code_object(const void* file, const Processor& processor);

}  // namespace treadle::emulator
