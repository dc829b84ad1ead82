#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

namespace treadle::python {

// Tells a thread that waits in poll() which of the things that it waits for have news. Any thread may use it.
class Mailbox {
 public:
  Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // Readable from a post() until the next take().
  int descriptor() const { return descriptor_; }
  void post(uint64_t key = 0);
  std::set<uint64_t> take();

 private:
  int descriptor_;
  std::mutex mutex_;
  std::set<uint64_t> keys_;
};

// What Python holds. Other threads share the mailbox itself, and so need no GIL to let go of it.
struct SharedMailbox {
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
};

}  // namespace treadle::python
