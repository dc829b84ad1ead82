// A GGUF file's metadata under the names of Hugging Face's config.json.
#pragma once

#include "import/gguf.h"

namespace treadle::import {

// A row of a table from GGUF's names to Hugging Face's.
struct Rename {
  std::string_view stored;
  std::string_view name;
};

struct GgufFamily {
  std::string_view stored;  // general.architecture
  std::string_view model_type;
  bool rope_turns_neighbours = false;
  // Adds what this family's files leave unsaid, or say in their own way.
  void (*complete)(Json& settings, const Gguf& file) = nullptr;
};

// Null if the architecture is not known.
const GgufFamily* find_gguf_family(std::string_view architecture);
// `tensors` go by Hugging Face's names.
Json gguf_model_settings(const Gguf& file, const GgufFamily& family, const std::map<std::string, TensorInfo>& tensors);
Json gguf_sampling_settings(const Gguf& file);

}  // namespace treadle::import
