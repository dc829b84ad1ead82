// The operators that have been compiled for one device.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "lang/machine.h"
#include "operators/placement.h"

namespace treadle::operators {

// How the caller's framework runs its work.
struct Host {
  std::optional<runtime::Stream> stream;
  // Gives memory that is idle for the work which the stream gets next. Without it, the machine's own is used.
  std::function<runtime::BufferRef(uint64_t bytes)> allocate;
};

// The caller holds the machine's mutex.
class Library {
 public:
  explicit Library(std::shared_ptr<lang::Machine> machine) : machine_(std::move(machine)) {}

  // The request has all its outputs. Returns false, having done nothing, if it must first be given to compile().
  bool run(const Request& request, const Host& host);
  void compile(const Request& request);

  // How many times compile() has had work to do.
  size_t size() const { return compiled_.size(); }

 private:
  // Fills the members below. Returns false if there is nothing to write.
  bool describe(const Request& request);
  void describe_tensor(const DLTensor& tensor, const Placement& placement);
  void launch(runtime::GraphModel& model, const Request& request, const Host& host);

  std::shared_ptr<lang::Machine> machine_;
  std::map<std::vector<int64_t>, std::unique_ptr<runtime::GraphModel>> compiled_;

  // Of the call at hand, and kept so that a call allocates nothing.
  std::vector<Placement> placements_;
  std::vector<int64_t> key_;
  std::vector<int64_t> sizes_;
  std::vector<runtime::BufferRef> places_;
  bool has_empty_input_ = false;
};

}  // namespace treadle::operators
