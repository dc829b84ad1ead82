#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/error.h"

namespace treadle::models {
namespace {

using import::Config;
using ir::Expr;

double positive(const Config& rope, std::string_view key, std::optional<double> fallback = {}) {
  const double value = rope.number(key, fallback);
  if (!(value > 0)) fail(rope.source(), ": RoPE's ", key, " is ", value, ", but must be above 0");
  return value;
}

Expr real(double value) { return static_cast<float>(value); }

// Slows the long waves by `factor`, keeps the short ones, and blends those between.
Expr llama3_scaled(const Expr& frequency, const Config& rope) {
  const Expr low = real(positive(rope, "low_freq_factor"));
  const Expr high = real(positive(rope, "high_freq_factor"));
  const Expr waves =
      real(positive(rope, "original_max_position_embeddings")) / (2 * std::numbers::pi_v<float> / frequency);
  const Expr slowed = frequency / real(positive(rope, "factor"));
  const Expr blend = (waves - low) / (high - low);
  return select(waves <= low, slowed, select(high <= waves, frequency, (1 - blend) * slowed + blend * frequency));
}

// The context that a model was first trained for, and how many times longer it is now.
struct Stretch {
  double original;
  double factor;
};

Stretch stretch(const Config& config, const Config& rope) {
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const double now = config.number("max_position_embeddings", 2048);
  const double original = positive(config.has(kOriginal) ? config : rope, kOriginal, now);
  return {original, positive(rope, "factor", now / original)};
}

// As Llama 3's, but the blend is linear in the pair's index.
Expr yarn_scaled(const Expr& frequency, const Expr& pair, const Config& rope, const Stretch& by, int64_t dim) {
  const auto pair_that_turns = [&](double times) {
    return static_cast<double>(dim) * std::log(by.original / (times * 2 * std::numbers::pi)) /
           (2 * std::log(positive(rope, "rope_theta", 10000)));
  };
  double low = pair_that_turns(positive(rope, "beta_fast", 32));
  double high = pair_that_turns(positive(rope, "beta_slow", 1));
  if (rope.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, static_cast<double>(dim - 1));
  const Expr blend = min(max((to_float(pair) - real(low)) / real(low == high ? 0.001 : high - low), 0), 1);
  return frequency / real(by.factor) * blend + frequency * (1 - blend);
}

double magnitude(const std::string& kind, const Config& config, const Config& rope) {
  if (kind != "yarn" && kind != "longrope") return positive(rope, "attention_factor", 1);
  const auto [original, factor] = stretch(config, rope);
  if (kind == "longrope") {
    return positive(rope, "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  }
  const double mscale = rope.number("mscale", 0);
  const double all_dim = rope.number("mscale_all_dim", 0);
  const bool both = mscale != 0 && all_dim != 0;
  return positive(rope, "attention_factor",
                  both ? yarn_magnitude(factor, mscale) / yarn_magnitude(factor, all_dim) : yarn_magnitude(factor));
}

template <typename Number>
Expr entry(const std::vector<Number>& table, const Expr& pair) {
  Expr value = 1.0F;
  for (int64_t i = 0; i < std::ssize(table); ++i) value = select(equal(pair, i), real(table[i]), value);
  return value;
}

std::vector<double> factors(const Config& rope, std::string_view key, int64_t pairs) {
  std::vector<double> values = rope.numbers(key);
  if (std::ssize(values) != pairs || std::ranges::min(values) <= 0) {
    fail(rope.source(), ": RoPE's ", key, " must be ", pairs, " numbers above 0, one for each pair of a head");
  }
  return values;
}

std::string kind_of(const Config& rope) {
  std::string kind = rope.text("rope_type", "default");
  // Phi-3's first files give LongRoPE these names.
  return (kind == "su" || kind == "yarn") && rope.has("long_factor") ? "longrope" : kind;
}

}  // namespace

int64_t long_rope_threshold(const Config& config, const Config& settings) {
  if (kind_of(settings) != "longrope") return 0;
  return static_cast<int64_t>(std::clamp<double>(stretch(config, settings).original, 1, INT32_MAX));
}

double yarn_magnitude(double factor, double mscale) { return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1; }

ops::Rotation rope(const Pass& pass, const import::Checkpoint& checkpoint, const Config& settings, int64_t dim) {
  const Config& config = checkpoint.config;
  const std::string kind = kind_of(settings);
  const std::vector<std::string> kinds = {"default", "linear", "llama3", "longrope", "yarn"};
  if (std::ranges::count(kinds, kind) == 0) {
    fail(config.source(), ": the RoPE type '", kind, "' is not supported; the types are ", join(kinds));
  }
  if (settings.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1 || dim % 2 != 0) {
    fail(config.source(), ": RoPE must turn all of a head's ", dim,
         " elements, in pairs; partial RoPE is not supported");
  }
  const std::vector<float>& divisors = checkpoint.rope_divisors;
  if (!divisors.empty() && std::ssize(divisors) != dim / 2) {
    fail(checkpoint.path, ": tensor rope_freqs has shape [", divisors.size(), "], but the configuration needs [",
         dim / 2, "]");
  }
  const auto divided_by = [&](const auto& table) {
    return pass.graph.compute("frequencies", {dim / 2}, [&](ir::Axes i) {
      Expr frequency = Expr(1.0F) / pow(real(positive(settings, "rope_theta", 10000)), to_float(i[0] * 2) / dim);
      if (kind == "linear") frequency = frequency / real(positive(settings, "factor"));
      if (kind == "llama3") frequency = llama3_scaled(frequency, settings);
      if (kind == "yarn") frequency = yarn_scaled(frequency, i[0], settings, stretch(config, settings), dim);
      return frequency / entry(table, i[0]);
    });
  };
  const auto by_context = [&] {
    const ir::Tensor short_ones = divided_by(factors(settings, "short_factor", dim / 2));
    const ir::Tensor long_ones = divided_by(factors(settings, "long_factor", dim / 2));
    const ir::Tensor context = pass.graph.declare("context", ir::Type::kI32, {1}, ir::Role::kWorking);
    return pass.graph.compute("frequencies", {dim / 2}, [&](ir::Axes i) {
      return select(context(0) <= long_rope_threshold(config, settings), short_ones(i[0]), long_ones(i[0]));
    });
  };
  const ir::Tensor frequencies = kind == "longrope" ? by_context() : divided_by(divisors);
  return ops::rotation(pass.graph, pass.sequences, frequencies, static_cast<float>(magnitude(kind, config, settings)));
}

}  // namespace treadle::models
