// A kernel's machine code, decoded once and then run for each wave.
#pragma once

#include <string>
#include <vector>

#include "emulator/code_object.h"
#include "emulator/instructions/families.h"

namespace treadle::emulator {

// Every error names the kernel, the address and the instruction.
class Program {
 public:
  // Throws if any instruction is unknown, even one that would never run.
  Program(const Kernel& kernel, const Processor& processor);

  // Until the wave ends or waits at a barrier.
  void run(Wave& wave) const;

 private:
  struct Instruction {
    AssemblyLine line;
    Effect effect;
    Operand loaded;
    std::vector<Operand> used;
  };

  static Instruction decode(const AssemblyLine& line, const RegisterCounts& counts, const Processor& processor);
  [[noreturn]] void fail_at(const AssemblyLine& line, std::string_view cause) const;

  std::string name_;
  uint64_t entry_;
  std::vector<Instruction> instructions_;
  std::vector<int> by_word_;  // the instruction that starts at each word of the code, or -1
};

}  // namespace treadle::emulator
