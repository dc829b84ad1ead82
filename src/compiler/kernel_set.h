// Scheduled kernels on their way to machine code. Each distinct one is lowered and compiled once.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/code_cache.h"
#include "lower/lower.h"
#include "runtime/manifest.h"

namespace treadle::compiler {

class KernelSet {
 public:
  struct Entry {
    ir::Kernel scheduled;
    lower::Lowered lowered;
    int first_kernel = 0;  // the library's index of its first launch
  };

  explicit KernelSet(target::Target target, CodeCache* cache = nullptr) : target_(std::move(target)), cache_(cache) {}

  // Returns the entry's index. `make` is called only for a new key.
  size_t add(const std::string& key, const std::function<ir::Kernel()>& make);
  void lower();
  // Gives a library that holds the modules and kernels alone. lower() comes first.
  runtime::Library emit() const;
  // The same code as text.
  std::string assembly() const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  target::Target target_;
  CodeCache* cache_;
  std::map<std::string, size_t> indices_;
  std::set<std::string> names_;
  std::vector<Entry> entries_;
};

// How many groups a per-lane kernel has for these scalars.
int64_t group_count(const ir::Kernel& kernel, std::span<const int32_t> scalars);

}  // namespace treadle::compiler
