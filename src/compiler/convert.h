// Copies a checkpoint's tensors into a package's file, quantizing on the way with generated kernels.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "models/weights.h"
#include "runtime/drivers/driver.h"

namespace treadle::compiler {

// It holds a few megabytes of a tensor at a time, or all of one that is stored transposed.
class Converter {
 public:
  void append(const models::NeededTensor& tensor, OutputFile& file);

 private:
  struct Program {
    std::unique_ptr<runtime::Module> module;
    std::unique_ptr<runtime::Kernel> kernel;
    ir::Kernel per_lane;
  };
  const Program& program(const ops::WeightFormat& from, const ops::WeightFormat& to, int64_t columns);

  std::unique_ptr<runtime::Device> cpu_;
  std::map<std::tuple<std::string, std::string, int64_t>, Program> programs_;
};

}  // namespace treadle::compiler
