// Verifies the kernels that the compiler makes for a device, on a small Llama with random weights.
//
// The reference is the same model on the CPU, compiled for baseline x86-64 and fed one token at a time. So it
// shares no machine code with what it checks, even when that is the CPU.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/drivers/driver.h"
#include "support/files.h"

namespace treadle::cli {

struct Precision {
  const char* quantization;
  double tolerance;
};

// Rounding to f16, or activations to 8 bits, falls differently when sums are taken in another order.
inline constexpr std::array<Precision, 3> kCheckedPrecisions = {{{"f32", 1e-4}, {"f16", 2e-2}, {"q4_0", 4e-2}}};

struct StepError {
  std::string step;
  double error = 0;  // of the worst row of logits, relative to the reference's length; infinite for a NaN
};

class KernelCheck {
 public:
  // Computes the reference. `folder` is an empty one for it to use.
  KernelCheck(const Path& folder, const Precision& precision);

  const Precision& precision() const { return precision_; }
  // Compiles into the compile cache.
  std::vector<StepError> run(runtime::Device& device) const;

 private:
  using Logits = std::vector<std::vector<float>>;  // after each token of a sequence

  Path model_;
  Precision precision_;
  std::vector<Logits> expected_;
};

}  // namespace treadle::cli
