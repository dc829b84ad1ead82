// One contest's buffers on a device. Its programs share them by name.
#pragma once

#include <map>

#include "runtime/measure/batch.h"
#include "runtime/package.h"

namespace treadle::measure {

struct LoadedLibrary {
  LoadedLibrary(runtime::Device& device, const Path& file);
  // The driver compiles here. Unlike the constructor, it may run on any thread.
  void make_kernels();

  runtime::Library library;
  std::vector<std::unique_ptr<runtime::Module>> modules;
  std::vector<std::unique_ptr<runtime::Kernel>> kernels;
};

class Arena {
 public:
  Arena(runtime::Device& device, const runtime::Package& package, const Contest& contest,
        const runtime::Library& reference);

  // Runs the library's function that many times, each with the next copy of the cache and of what `weights` packs.
  std::unique_ptr<runtime::CommandList> record(const LoadedLibrary& code, const std::string& weights, int launches);
  // Poisons the outputs, or fills afresh those that are inputs too.
  void reset_outputs();
  std::string read(const Tensor& output);
  // Frees what `weights` packed, and the scratch space of `code`. No list may still use them.
  void release(const std::string& weights) { weights_.erase(weights); }
  void release(const LoadedLibrary& code) { scratch_.erase(&code); }

 private:
  struct Copies {
    std::unique_ptr<runtime::Buffer> buffer;
    uint64_t bytes = 0;  // of each
    int count = 1;

    runtime::BufferRef at(int turn, uint64_t offset = 0) const;
  };
  using Buffers = std::map<std::string, Copies>;

  int pages_each() const;
  uint64_t bytes_of(const runtime::BufferPlan& plan) const;
  Copies allocate(const runtime::BufferPlan& plan);
  void fill(const Copies& copies, std::string_view pattern);
  void replicate(const Copies& copies);
  std::string contents_of(const runtime::BufferPlan& plan) const;
  const Copies& shared(const runtime::BufferPlan& plan);
  const Buffers& packed(const std::string& weights);

  runtime::Device& device_;
  const runtime::Package& package_;
  const Contest& contest_;
  int copies_;
  Buffers shared_;
  std::map<std::string, Buffers> weights_;  // by the file that packs them
  std::map<const LoadedLibrary*, Copies> scratch_;
};

}  // namespace treadle::measure
