// A model as its publisher stored it. Opening one reads headers only, and hides whether it is a Hugging Face
// folder, an MLC folder or a GGUF file: settings and tensors go by Hugging Face's names in all.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/json.h"

namespace treadle::import {

struct PackedMatrix;

struct TensorInfo {
  std::string stored_name;     // as the file spells it, for errors
  std::string format;          // lower case: "f32", "f16", "bf16", "q4_0", "q6_k", ...
  std::vector<int64_t> shape;  // outermost first
  Path file;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  bool transposed = false;  // the file holds this matrix column by column; `shape` is that of the matrix
  // If set, several stored tensors hold it, and `format` and `bytes` are those of the rows that RowReader makes.
  std::shared_ptr<const PackedMatrix> packed;
  bool is_zero = false;  // known to be, so a model may leave it out
};

// A missing key and a null are the same. Errors name the file, the key and the value.
class Config {
 public:
  Config() = default;
  Config(const Json& values, std::string source);

  bool has(std::string_view key) const;
  // A whole number from 1 to 2^31 - 1.
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // A list or nested object is empty if missing.
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  Config section(std::string_view key) const;
  // With those members of a JSON object whose keys are absent here. A null is not replaced: it turns a default off.
  Config with_defaults(std::string_view json) const;
  const std::string& source() const { return source_; }
  std::string dump() const;

 private:
  std::shared_ptr<const Json> values_;
  std::string source_;
};

struct Checkpoint {
  Path path;
  std::string name;
  std::string architecture;  // Hugging Face's model_type
  // The text model's settings. However the file spelled them, RoPE's are in section "rope_parameters", with
  // "rope_type" always and "rope_theta" if given, and the weights' type is "dtype".
  Config config;
  Config generation;  // generation_config.json; empty if there is none
  std::vector<int32_t> stop_tokens;
  std::map<std::string, TensorInfo> tensors;
  // Llama's GGUF files order the rows of Q and K so that RoPE turns neighbours, and not the two halves of a head.
  bool rope_turns_neighbours = false;
  // Gemma multiplies by 1 + a norm's weight. Its GGUF files hold that sum.
  bool norms_hold_sum = false;
  // From a GGUF's rope_freqs tensor: what to divide each frequency by. Usually empty.
  std::vector<float> rope_divisors;
  // Every file that was read or that holds a tensor.
  std::vector<Path> files;
};

// With `need_weights` false, config.json alone is enough and `tensors` stays empty for a folder.
Checkpoint open_checkpoint(const Path& path, bool need_weights = true);

}  // namespace treadle::import
