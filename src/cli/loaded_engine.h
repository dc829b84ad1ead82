#pragma once

#include <optional>

#include "cli/model_source.h"
#include "runtime/llm/engine.h"

namespace treadle::cli {

// A model on its device with an engine, and the draft model if the flags name one. `prepared` outlives it.
class LoadedEngine {
 public:
  LoadedEngine(const ModelFlags& flags, const PreparedModel& prepared,
               const std::optional<runtime::Tokenizer>& tokenizer, const runtime::ModelOptions& options);

  runtime::Model& model() { return model_; }
  runtime::Engine& engine() { return engine_; }

 private:
  runtime::Model* load_draft(const ModelFlags& flags, runtime::Device& device,
                             const std::optional<runtime::Tokenizer>& tokenizer);

  runtime::Model model_;
  PreparedModel prepared_draft_;
  std::optional<runtime::Model> draft_;
  runtime::Engine engine_;
};

}  // namespace treadle::cli
