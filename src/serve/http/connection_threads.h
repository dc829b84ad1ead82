#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace treadle::serve {

// Gives each task a thread of its own. One thread starts them all, and then joins them.
class ConnectionThreads {
 public:
  explicit ConnectionThreads(int limit) : limit_(limit) {}

  // Waits while `limit` are running. False if the system has no thread to give.
  bool start(std::function<void()> task);
  void join();

 private:
  const int limit_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::jthread> running_;
  std::list<std::jthread> ended_;
};

}  // namespace treadle::serve
