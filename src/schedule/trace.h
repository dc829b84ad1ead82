// A schedule as data: the primitives applied, and the decisions behind them. Replaying it gives the same kernel.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::schedule {

struct Step {
  std::string primitive;
  std::vector<std::string> names;
  std::vector<int64_t> numbers;
  friend bool operator==(const Step&, const Step&) = default;
};

using Trace = std::vector<Step>;

// A version line, then a step a line: "split q.i1 : 4 8".
std::string serialize(const Trace& trace);
Trace parse_trace(std::string_view text);

}  // namespace treadle::schedule
