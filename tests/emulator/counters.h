// A wave's wait counters. Loads take effect at once here, so this is what notices a missing wait.
#pragma once

#include <array>
#include <cstdint>

#include "emulator/operand.h"

namespace treadle::emulator {

// Vector memory and LDS each finish in the order of issue. Scalar loads finish in any order.
enum class Queue : uint8_t { kNone, kVectorMemory, kLds, kScalarMemory };

class Counters {
 public:
  // `destination` is unusable until a wait covers this access. A store has none.
  void issue(Queue queue, const Operand& destination);
  void wait(Queue queue, uint32_t outstanding);
  // Throws if a load into these registers may be under way, unless it is sure to finish before `overwriter`.
  void check(const Operand& registers, Queue overwriter = Queue::kNone) const;
  bool lds_store_outstanding() const { return last_lds_store_ > finished_[static_cast<int>(Queue::kLds)]; }

 private:
  struct Access {
    Queue queue = Queue::kNone;
    uint32_t ticket = 0;
  };

  std::array<uint32_t, 4> issued_{};
  std::array<uint32_t, 4> finished_{};
  std::array<Access, kScalarRegisters + kVectorRegisters> last_load_{};
  uint32_t last_lds_store_ = 0;
};

}  // namespace treadle::emulator
