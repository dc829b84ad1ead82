// All that the emulator asks of LLVM: to print machine code, and to read a code object's metadata.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/processor.h"

namespace treadle::emulator {

struct AssemblyLine {
  uint64_t address = 0;
  uint64_t size = 0;
  std::string text;  // ".long 0x..." if the bytes are no instruction of this processor
};

std::vector<AssemblyLine> disassemble(std::string_view code, uint64_t address, const Processor& processor);

struct Argument {
  std::string kind;  // "global_buffer", "by_value", "hidden_block_count_x", ...
  uint64_t offset = 0;
  uint64_t size = 0;

  bool hidden() const { return kind.starts_with("hidden_"); }
};

struct KernelMetadata {
  std::string name;
  std::string symbol;  // of its descriptor
  std::vector<Argument> arguments;
  uint64_t argument_bytes = 0;
  uint64_t lds_bytes = 0;
  uint64_t lanes = 0;
  uint64_t most_threads = 0;
  std::vector<uint64_t> required_threads;  // x, y and z, or empty
};

struct Metadata {
  std::string target;
  std::vector<KernelMetadata> kernels;
};

// From the MessagePack of an NT_AMDGPU_METADATA note.
Metadata read_metadata(std::string_view note);

}  // namespace treadle::emulator
