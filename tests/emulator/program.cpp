#include "emulator/program.h"

#include "support/error.h"

namespace treadle::emulator {

Program::Program(const Kernel& kernel, const Processor& processor)
    : name_(kernel.metadata.name), entry_(kernel.entry), by_word_(kernel.code.size() / 4, -1) {
  for (const AssemblyLine& line : disassemble(kernel.code, entry_, processor)) {
    by_word_[(line.address - entry_) / 4] = static_cast<int>(instructions_.size());
    try {
      instructions_.push_back(decode(line, kernel.registers, processor));
    } catch (const Error& error) {
      fail_at(line, error.what());
    }
  }
}

Program::Instruction Program::decode(const AssemblyLine& line, const RegisterCounts& counts,
                                     const Processor& processor) {
  const std::string_view text = line.text;
  const size_t dual = text.find(" :: ");
  std::vector<Statement> statements = {Statement(text.substr(0, dual), counts)};
  if (dual != std::string_view::npos) statements.emplace_back(text.substr(dual + 4), counts);

  Instruction instruction{line, decode_arithmetic(statements, processor)};
  for (const auto family : {decode_control, decode_access, decode_cross_lane, decode_matrix}) {
    if (!instruction.effect.action) instruction.effect = family(statements[0], processor);
  }
  if (!instruction.effect.action) fail("unknown opcode");

  if (instruction.effect.loads) std::swap(instruction.loaded, statements[0].operands[0]);
  for (const Statement& statement : statements) {
    statement.expect_no_modifiers();
    for (const Operand& operand : statement.operands) {
      if (operand.is_register()) instruction.used.push_back(operand);
    }
  }
  return instruction;
}

void Program::run(Wave& wave) const {
  const Instruction* instruction = &instructions_.front();
  try {
    while (wave.state == Wave::State::kRunning) {
      const uint64_t word = (wave.pc - entry_) / 4;
      if (word >= by_word_.size() || by_word_[word] < 0) fail("no instruction of the kernel is at ", hex(wave.pc));
      instruction = &instructions_[by_word_[word]];
      const Effect& effect = instruction->effect;
      for (const Operand& operand : instruction->used) wave.counters.check(operand);
      if (effect.loads) wave.counters.check(instruction->loaded, effect.queue);
      wave.pc += instruction->line.size;
      effect.action(wave);
      ++wave.tally.instructions;
      if (effect.queue != Queue::kNone) wave.counters.issue(effect.queue, instruction->loaded);
    }
  } catch (const Error& error) {
    fail_at(instruction->line, error.what());
  }
}

void Program::fail_at(const AssemblyLine& line, std::string_view cause) const {
  fail("kernel ", name_, " at ", hex(line.address), ", `", line.text, "`: ", cause);
}

}  // namespace treadle::emulator
