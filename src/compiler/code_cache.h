// Remembers the slow steps for scheduled kernels of one target, for a tuner that builds them again and again.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "lower/lower.h"

namespace treadle::compiler {

// Safe from several threads, of which two may make the same value.
template <typename Value>
class Memo {
 public:
  Value get(const std::string& key, const std::function<Value()>& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = values_.find(key); found != values_.end()) return found->second;
    lock.unlock();
    Value value = make();
    lock.lock();
    return values_[key] = std::move(value);
  }
  void clear() {
    const std::scoped_lock lock(mutex_);
    values_.clear();
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Value> values_;
};

struct CodeCache {
  Memo<lower::Lowered> lowered;  // by the digest of the scheduled kernel's text
  Memo<std::string> code;        // by that and the launch's name
};

}  // namespace treadle::compiler
