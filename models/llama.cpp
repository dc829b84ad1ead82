// Llama 1 to 3 are the shared decoder as it stands. Mistral adds a sliding window to every layer.
#include "models/decoder.h"

namespace treadle::models {
namespace {

class Mistral final : public Decoder {
 public:
  Mistral(const import::Checkpoint& checkpoint, Weights& weights)
      : Decoder(checkpoint, weights,
                R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})") {}

 private:
  int64_t window(int64_t index) const override { return slides(index, true) ? config_.size("sliding_window", 0) : 0; }
};

}  // namespace

std::unique_ptr<Family> make_llama(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Decoder>(checkpoint, weights);
}

std::unique_ptr<Family> make_mistral(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Mistral>(checkpoint, weights);
}

}  // namespace treadle::models
