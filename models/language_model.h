// The graphs that a package of a language model holds. runtime/manifest.h describes their buffers and meaning.
#pragma once

#include <vector>

#include "models/family.h"
#include "runtime/manifest.h"

namespace treadle::models {

struct LanguageModel {
  runtime::LanguageModel sizes;
  // Those for one token come first: they are the most sensitive to layouts, so their schedules choose them.
  std::vector<ir::Graph> graphs;
};

LanguageModel build_language_model(const import::Checkpoint& checkpoint, Weights& weights, ir::Type cache_type);

}  // namespace treadle::models
