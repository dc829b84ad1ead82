#include "serve/http/connection_threads.h"

#include <system_error>
#include <utility>

namespace treadle::serve {

bool ConnectionThreads::start(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return std::ssize(running_) < limit_; });
  ended_.clear();
  const auto place = running_.emplace(running_.end());
  try {
    *place = std::jthread([this, place, task = std::move(task)] {
      task();
      const std::lock_guard ending(mutex_);
      ended_.splice(ended_.end(), running_, place);
      changed_.notify_one();
    });
    return true;
  } catch (const std::system_error&) {
    running_.erase(place);
    return false;
  }
}

void ConnectionThreads::join() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return running_.empty(); });
  ended_.clear();
}

}  // namespace treadle::serve
