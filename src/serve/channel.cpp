#include "serve/channel.h"

#include <utility>

namespace treadle::serve {

void Channel::send(Event event) {
  if (cancelled_) return;
  std::unique_lock lock(mutex_);
  const bool is_news = streams_ || !std::holds_alternative<NewToken>(event.what);
  events_.push_back(std::move(event));
  if (is_news && !woken_) wake(std::move(lock));
}

std::vector<Event> Channel::receive(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [this] { return woken_ || cancelled_; });
  woken_ = false;
  return std::exchange(events_, {});
}

void Channel::set_listener(std::function<void()> listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
  if (listener_) listener_();
}

void Channel::cancel() {
  if (!cancelled_.exchange(true)) wake(std::unique_lock(mutex_));
}

void Channel::wake(std::unique_lock<std::mutex> lock) {
  woken_ = true;
  if (listener_) listener_();
  lock.unlock();
  changed_.notify_one();
}

}  // namespace treadle::serve
