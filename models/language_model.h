// The graphs that a package of a language model holds. runtime/manifest.h describes their buffers and meaning.
#pragma once

#include <vector>

#include "models/family.h"
#include "ops/cache_format.h"
#include "runtime/manifest.h"

namespace treadle::models {

// One of the graphs behind a function's name.
struct Variant {
  ir::Graph graph;
  int max_length = INT32_MAX;  // of a sequence
};

struct LanguageModel {
  runtime::LanguageModel sizes;
  // Those for one token come first: they are the most sensitive to layouts, so their schedules choose them.
  std::vector<Variant> variants;
};

struct Hardware {
  bool is_gpu = false;
  bool has_matrix_cores = false;
  bool multiplies_fp8 = false;
  bool multiplies_bytes = true;  // faster than floats
};

struct Precision {
  const ops::CacheFormat* cache = nullptr;
  bool is_exact = false;  // no operand is rounded to f16
};

LanguageModel build_language_model(const import::Checkpoint& checkpoint, Weights& weights, const Precision& precision,
                                   const Hardware& hardware);

}  // namespace treadle::models
