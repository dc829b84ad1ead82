#pragma once

#include <unistd.h>

#include <memory>
#include <utility>

#include "support/error.h"

namespace treadle::python {

// Python's hold on something that has threads or a device. fork() copies neither, so in a child it refuses to be used,
// and is never destroyed. The GIL guards it.
template <typename Value>
class Owned {
 public:
  explicit Owned(std::shared_ptr<Value> value) : value_(std::move(value)) {}
  Owned(Owned&&) = default;
  ~Owned() { release(); }

  std::shared_ptr<Value> get() const {
    if (process_ != getpid()) {
      fail("this model was loaded before a fork, and cannot run in the child. Load it there, or start with 'spawn'.");
    }
    if (!value_) fail("this model has been closed");
    return value_;
  }

  // Null if it was released before, or belongs to another process.
  std::shared_ptr<Value> release() {
    if (process_ != getpid()) new std::shared_ptr<Value>(std::move(value_));
    return std::move(value_);
  }

 private:
  pid_t process_ = getpid();
  std::shared_ptr<Value> value_;
};

}  // namespace treadle::python
