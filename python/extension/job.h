#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "extension/bindings.h"
#include "extension/mailbox.h"

namespace treadle::python {

// Slow work, on a thread of its own and in a CancellationScope. Destroying it cancels the work and waits for its end.
class Job {
 public:
  // Makes the work's result for Python. It alone runs with the GIL, so neither of the two may hold a Python object.
  using Result = std::function<nb::object()>;
  using Work = std::function<Result(Job&)>;

  static nb::object start(Work work);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { close(); }

  // For the work: a piece of output that Python gets before the result.
  void send(std::string_view piece);

 private:
  friend void bind_job(nb::module_& module);

  explicit Job(Work work);
  void run(Work work);
  nb::list take_pieces();
  nb::object take_result();
  void close();

  SharedMailbox news_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> done_ = false;
  std::mutex mutex_;
  std::vector<std::string> pieces_;
  Result result_;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace treadle::python
