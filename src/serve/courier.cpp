#include "serve/courier.h"

#include <algorithm>
#include <iterator>

namespace treadle::serve {

Courier::Courier() : thread_([this] { run(); }) {}

Courier::~Courier() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Courier::post(std::vector<Delivery>& deliveries) {
  if (deliveries.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(deliveries, std::back_inserter(posted_));
  }
  deliveries.clear();
  changed_.notify_one();
}

void Courier::run() {
  for (std::vector<Delivery> round;; round.clear()) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return closing_ || !posted_.empty(); });
      if (posted_.empty()) return;
      round.swap(posted_);
    }
    for (auto& [channel, event] : round) channel->send(std::move(event));
  }
}

}  // namespace treadle::serve
