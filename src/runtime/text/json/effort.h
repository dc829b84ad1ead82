// Counts the work of compiling a schema, which choices and patterns can make exponential.
#pragma once

#include <cstddef>

#include "support/error.h"

namespace treadle::runtime {

class Effort {
 public:
  // A step is some tens of nanoseconds.
  void spend(size_t steps) {
    spent_ += steps;
    if (spent_ > kLimit) fail("the schema is too complex to enforce; use fewer choices, properties or patterns");
  }

 private:
  static constexpr size_t kLimit = 10'000'000;
  size_t spent_ = 0;
};

}  // namespace treadle::runtime
