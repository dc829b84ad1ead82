// A library loaded on a device: its kernels made, its buffers allocated and its weights in place.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/package.h"

namespace treadle::runtime {

struct MemoryNeeds {
  uint64_t weights = 0;
  uint64_t working = 0;  // and constants
  uint64_t staging = 0;  // held only while loading, before the cache exists
  uint64_t page = 0;     // for each page of the KV cache
  uint64_t largest_page_buffer = 0;
};

MemoryNeeds memory_needs(const Library& library);

// The device outlives it. Command lists that it recorded into must go before it does.
class Executor {
 public:
  Executor(Device& device, const Package& package, Library library, int cache_pages);

  // Throws unless the library has a working buffer of that name with at least `bytes`.
  Buffer& working_buffer(std::string_view name, uint64_t bytes) const;
  // The variant that suits `count` and a longest sequence of `length`.
  const Function& function(std::string_view name, int count, int length = 0) const;
  // With `timed`, a timestamp follows each launch, and its kernel's entry name is appended there.
  void record(CommandList& list, const Function& function, int count, std::vector<std::string>* timed = nullptr) const;

  const Library& library() const { return library_; }
  Kernel& kernel(int index) const { return *kernels_[index]; }
  // Null for a port.
  Buffer* buffer(int index) const { return buffers_[index].get(); }

 private:
  void make_kernels(Device& device, const LinkedCode* linked);
  void allocate(Device& device, size_t index, uint64_t bytes);

  Path folder_;
  Library library_;
  std::vector<std::unique_ptr<Module>> modules_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace treadle::runtime
