#include "runtime/text/jinja/budget.h"

#include "support/error.h"

namespace treadle::jinja {

Budget::Budget(size_t input_bytes)
    : max_steps_(kBaseSteps + kStepsPerInputByte * input_bytes),
      max_memory_(kBaseMemory + kMemoryPerInputByte * input_bytes),
      memory_(std::make_shared<size_t>(0)) {}

void Budget::refuse_steps() const {
  fail("rendering passed the limit of ", max_steps_, " steps for this input; check the template for a runaway loop");
}

Lease::~Lease() {
  if (memory_) *memory_ -= bytes_;
}

void Lease::grow_to(size_t bytes, Budget& budget) {
  if (bytes <= bytes_) return;
  if (!memory_) memory_ = budget.memory_;
  const size_t added = bytes - bytes_;
  *memory_ += added;
  bytes_ = bytes;
  if (*memory_ > budget.max_memory_) {
    fail("rendering passed the memory limit of ", budget.max_memory_ >> 20U,
         " MiB for this input; check the template for a runaway loop");
  }
  budget.scan(added);
}

void Nesting::refuse(int limit, const char* what) { fail(what, " nest deeper than the limit of ", limit); }

void check_text_size(size_t bytes) {
  if (bytes <= kMaxTextBytes) return;
  fail("a text passed the limit of ", kMaxTextBytes >> 20U, " MiB; shorten the conversation or check the template");
}

void check_item_count(size_t count) {
  if (count <= kMaxItems) return;
  fail("a list passed the limit of ", kMaxItems, " items; shorten the conversation or check the template");
}

}  // namespace treadle::jinja
