// The memory that a model will need, from its graphs alone.
#pragma once

#include "compiler/compiler.h"
#include "import/checkpoint.h"
#include "runtime/executor.h"

namespace treadle::compiler {

struct MemoryEstimate {
  runtime::LanguageModel model;
  runtime::MemoryNeeds needs;  // a schedule adds some padding to the weights, and changes the working memory a little
};

MemoryEstimate estimate_memory(const import::Checkpoint& checkpoint, const Options& options);

}  // namespace treadle::compiler
