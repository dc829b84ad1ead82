// Delivers events to their channels on a thread of its own. Waking a reader is a system call, and the device would
// idle while the engine's thread made one for each stream.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/channel.h"

namespace treadle::serve {

struct Delivery {
  std::shared_ptr<Channel> channel;
  Event event;
};

class Courier {
 public:
  Courier();
  // Delivers what is left first.
  ~Courier();

  // Empties `deliveries`.
  void post(std::vector<Delivery>& deliveries);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Delivery> posted_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace treadle::serve
