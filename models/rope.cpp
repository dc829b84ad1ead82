#include "models/rope.h"

#include <numbers>

#include "support/error.h"

namespace treadle::models {
namespace {

using ir::Expr;

Expr setting(const import::Config& rope, std::string_view key, std::optional<double> fallback = {}) {
  const double value = rope.number(key, fallback);
  if (!(value > 0)) fail(rope.source(), ": RoPE's ", key, " is ", value, ", but must be above 0");
  return static_cast<float>(value);
}

// Slows the long waves by `factor`, keeps the short ones, and blends those between.
Expr llama3_scaled(const Expr& frequency, const import::Config& rope) {
  const Expr low = setting(rope, "low_freq_factor");
  const Expr high = setting(rope, "high_freq_factor");
  const Expr waves = setting(rope, "original_max_position_embeddings") / (2 * std::numbers::pi_v<float> / frequency);
  const Expr slowed = frequency / setting(rope, "factor");
  const Expr blend = (waves - low) / (high - low);
  return select(waves <= low, slowed, select(high <= waves, frequency, (1 - blend) * slowed + blend * frequency));
}

}  // namespace

ir::Tensor rope_frequencies(ir::Graph& graph, const import::Checkpoint& checkpoint, int64_t head_dim) {
  const import::Config& config = checkpoint.config;
  const import::Config rope = config.section("rope_parameters");
  const std::string kind = rope.text("rope_type", "default");
  if (kind != "default" && kind != "linear" && kind != "llama3") {
    fail(config.source(), ": the RoPE type '", kind, "' is not supported; the types are default, linear, llama3");
  }
  if (rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1 || head_dim % 2 != 0) {
    fail(config.source(), ": RoPE must turn all of a head's ", head_dim,
         " elements, in pairs; partial RoPE is not supported");
  }
  const std::vector<float>& divisors = checkpoint.rope_divisors;
  if (!divisors.empty() && std::ssize(divisors) != head_dim / 2) {
    fail(checkpoint.path, ": tensor rope_freqs has shape [", divisors.size(), "], but the configuration needs [",
         head_dim / 2, "]");
  }
  return graph.compute("frequencies", {head_dim / 2}, [&](ir::Axes i) {
    Expr frequency = Expr(1.0F) / pow(setting(rope, "rope_theta", 10000), to_float(i[0] * 2) / head_dim);
    if (kind == "linear") frequency = frequency / setting(rope, "factor");
    if (kind == "llama3") frequency = llama3_scaled(frequency, rope);
    Expr divisor = 1.0F;
    for (int64_t pair = 0; pair < std::ssize(divisors); ++pair)
      divisor = select(equal(i[0], pair), divisors[pair], divisor);
    return frequency / divisor;
  });
}

}  // namespace treadle::models
