// What a template may use. It comes with a download, so nothing in it is trusted to end or to stay small.
#pragma once

#include <cstddef>
#include <memory>

namespace treadle::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 19U;
constexpr size_t kMaxNameBytes = 256;
constexpr int kMaxSyntaxDepth = 200;
constexpr int kMaxRenderDepth = 1500;                // statements and expressions under way, through all macro calls
constexpr int kMaxValueDepth = 300;                  // above what parse_json allows
constexpr size_t kMaxTextBytes = size_t{64} << 20U;  // of any string, the output included
constexpr size_t kMaxItems = size_t{1} << 20U;       // of any list

// Steps and memory grow with the input, so that no conversation is refused only for being long.
constexpr size_t kBaseSteps = 5'000'000;
constexpr size_t kStepsPerInputByte = 16;
constexpr size_t kBaseMemory = size_t{64} << 20U;
constexpr size_t kMemoryPerInputByte = 8;

// The work and memory left to one rendering.
class Budget {
 public:
  explicit Budget(size_t input_bytes);

  void step(size_t count = 1) {
    steps_ += count;
    if (steps_ > max_steps_) refuse_steps();
  }
  // For a pass over text that costs about as much as copying it.
  void scan(size_t bytes) { step(bytes / 16); }
  // For a pass that does some work on each character.
  void decode(size_t bytes) { step(bytes / 2); }

 private:
  friend class Lease;
  [[noreturn]] void refuse_steps() const;

  size_t steps_ = 0;
  size_t max_steps_;
  size_t max_memory_;
  std::shared_ptr<size_t> memory_;
};

// Counts a block of memory against a budget for as long as the block lives. It may outlive the budget.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  bool taken() const { return memory_ != nullptr; }
  void grow_to(size_t bytes, Budget& budget);

 private:
  std::shared_ptr<size_t> memory_;
  size_t bytes_ = 0;
};

// Counts one level of recursion while it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit, const char* what) : depth_(depth) {
    if (depth_ >= limit) refuse(limit, what);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

  [[noreturn]] static void refuse(int limit, const char* what);

 private:
  int& depth_;
};

void check_text_size(size_t bytes);
void check_item_count(size_t count);

}  // namespace treadle::jinja
