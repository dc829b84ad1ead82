// Fixtures that run a kernel on one target and compare what it wrote with what the interpreter writes.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <span>

#include "codegen/lane_kernels.h"

namespace treadle::test {

using Bytes = std::vector<std::byte>;

template <typename Element>
Bytes bytes_of(const std::vector<Element>& elements) {
  const auto bytes = std::as_bytes(std::span(elements));
  return {bytes.begin(), bytes.end()};
}

// Between `low` and `high`, and the same on every run.
std::vector<int32_t> random_words(int count, int32_t low = INT32_MIN, int32_t high = INT32_MAX, unsigned seed = 1);
// Small whole numbers, whose sums and products are exact in any order.
std::vector<float> whole_floats(int count, unsigned seed = 1);

// The parameter is a CPU target's name, or a GPU driver's for its best device. Skips what the machine cannot run.
class BackEnd : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  const target::Target& target() const { return target_; }

  // `inputs` are the first arguments; the others start filled with a pattern. With a tolerance, outputs are
  // compared as floats, relatively. On the CPU every argument ends where an unreadable page begins.
  void expect_as_interpreted(const ir::Kernel& kernel, std::vector<Bytes> inputs,
                             const std::vector<int32_t>& scalars = {}, float tolerance = 0);

  // A kernel that runs `body` for each of `lanes` lanes, which are a vector loop's or a group's threads.
  ir::Kernel across_lanes(std::vector<ir::Buffer> buffers, int lanes, const BodyOf& body, int groups = 1) const;

  // Gives the arguments as the kernel left them.
  std::vector<Bytes> run(const ir::Kernel& kernel, std::vector<Bytes> arguments, const std::vector<int32_t>& scalars);

 private:
  runtime::Device* device_ = nullptr;
  target::Target target_;
};

// For what only the CPU back end takes.
class CpuBackEnd : public BackEnd {};
// For ROCm and CUDA.
class LlvmGpuBackEnd : public BackEnd {};

}  // namespace treadle::test
