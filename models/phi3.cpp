// Phi-3: Llama with the queries, keys and values in one matrix, and the gate and up projections in another.
#include "models/decoder.h"

namespace treadle::models {
namespace {

class Phi3 final : public Decoder {
 public:
  Phi3(const import::Checkpoint& checkpoint, Weights& weights)
      : Decoder(checkpoint, weights, R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})") {}

 private:
  Home home(const std::string& module, const std::string& name, int64_t rows) const override {
    if (name == "q" || name == "k" || name == "v") return home_in_qkv(module, name);
    if (name == "gate" || name == "up") return {module + "gate_up_proj.", 2 * rows, name == "up" ? rows : 0};
    return Decoder::home(module, name, rows);
  }

  int64_t window(int64_t /*index*/) const override { return config_.size("sliding_window", 0); }
};

}  // namespace

std::unique_ptr<Family> make_phi3(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Phi3>(checkpoint, weights);
}

}  // namespace treadle::models
