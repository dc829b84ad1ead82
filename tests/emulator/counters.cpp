#include "emulator/counters.h"

#include <algorithm>

#include "support/error.h"

namespace treadle::emulator {
namespace {

int first_slot(const Operand& registers) {
  return registers.index + (registers.file == File::kVector ? kScalarRegisters : 0);
}

}  // namespace

void Counters::issue(Queue queue, const Operand& destination) {
  const uint32_t ticket = ++issued_[static_cast<int>(queue)];
  if (destination.is_register()) {
    std::fill_n(&last_load_[first_slot(destination)], destination.count, Access{queue, ticket});
  } else if (queue == Queue::kLds) {
    last_lds_store_ = ticket;
  }
}

void Counters::wait(Queue queue, uint32_t outstanding) {
  if (queue == Queue::kScalarMemory && outstanding != 0) return;
  const auto index = static_cast<int>(queue);
  if (issued_[index] - finished_[index] > outstanding) finished_[index] = issued_[index] - outstanding;
}

void Counters::check(const Operand& registers, Queue overwriter) const {
  static constexpr const char* kNames[] = {"", "vector memory", "LDS", "scalar memory"};
  for (int i = 0; i < registers.count; ++i) {
    const Access& load = last_load_[first_slot(registers) + i];
    const auto index = static_cast<int>(load.queue);
    if (load.ticket <= finished_[index] || (load.queue == overwriter && overwriter != Queue::kScalarMemory)) continue;
    fail(registers.file == File::kVector ? "v" : "s", registers.index + i,
         " is used before the wait for its load from ", kNames[index]);
  }
}

}  // namespace treadle::emulator
