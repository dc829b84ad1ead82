#include "extension/job.h"

#include <utility>

#include "support/cancellation.h"
#include "support/error.h"

namespace treadle::python {

nb::object Job::start(Work work) { return nb::cast(new Job(std::move(work)), nb::rv_policy::take_ownership); }

Job::Job(Work work) : thread_(&Job::run, this, std::move(work)) {}

void Job::run(Work work) {
  const CancellationScope scope(&cancelled_);
  try {
    result_ = work(*this);
  } catch (...) {
    error_ = std::current_exception();
  }
  done_ = true;
  news_.mailbox->post();
}

void Job::send(std::string_view piece) {
  const std::lock_guard lock(mutex_);
  pieces_.emplace_back(piece);
  news_.mailbox->post();
}

nb::list Job::take_pieces() {
  std::vector<std::string> taken;
  {
    const std::lock_guard lock(mutex_);
    taken.swap(pieces_);
  }
  nb::list pieces;
  for (const std::string& piece : taken) pieces.append(to_python(piece));
  return pieces;
}

nb::object Job::take_result() {
  if (!done_) fail("the job has not ended");
  if (error_) std::rethrow_exception(error_);
  return std::exchange(result_, {})();
}

void Job::close() {
  cancelled_ = true;
  if (thread_.joinable()) thread_.join();
}

void bind_job(nb::module_& module) {
  nb::class_<Job>(module, "Job", nb::is_weak_referenceable())
      .def_prop_ro("mailbox", [](const Job& job) { return job.news_; })
      .def_prop_ro("done", [](const Job& job) { return job.done_.load(); })
      .def("take_pieces", &Job::take_pieces)
      .def("take_result", &Job::take_result)
      .def("cancel", [](Job& job) { job.cancelled_ = true; })
      .def("close", &Job::close);
}

}  // namespace treadle::python
