#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "runtime/llm/engine.h"

namespace treadle::serve {

struct Histogram {
  static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0};

  void add(double seconds);

  std::array<int64_t, kBounds.size()> at_most{};
  int64_t count = 0;
  double sum = 0;
};

// Each choice of a request counts as a request.
struct Metrics {
  // In Prometheus's text format.
  std::string text() const;

  runtime::EngineStats engine;
  int under_way = 0;  // with those that the engine has not yet been given
  int64_t finished = 0;
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t refused = 0;
  Histogram first_token;
  Histogram duration;
};

}  // namespace treadle::serve
