#pragma once

#include <stdexcept>

#include "support/text.h"

namespace treadle {

// Every failure that Treadle reports. The message gives the file or value, the cause, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

}  // namespace treadle
