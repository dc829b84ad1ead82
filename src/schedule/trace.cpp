#include "schedule/trace.h"

#include <charconv>
#include <ranges>
#include <span>

#include "support/error.h"

namespace treadle::schedule {
namespace {

constexpr std::string_view kHeader = "treadle-trace 1";

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> all;
  for (const auto piece : std::views::split(text, separator)) {
    if (!piece.empty()) all.emplace_back(piece.begin(), piece.end());
  }
  return all;
}

Step parse_step(std::string_view line) {
  Step step;
  bool numbers = false;
  for (const std::string_view word : pieces(line, ' ')) {
    if (step.primitive.empty()) {
      step.primitive = word;
    } else if (word == ":") {
      numbers = true;
    } else if (!numbers) {
      step.names.emplace_back(word);
    } else {
      const auto [end, error] = std::from_chars(word.begin(), word.end(), step.numbers.emplace_back());
      if (error != std::errc() || end != word.end()) fail("trace: '", word, "' in '", line, "' is not a whole number");
    }
  }
  return step;
}

}  // namespace

std::string serialize(const Trace& trace) {
  std::string text = cat(kHeader, '\n');
  for (const Step& step : trace) {
    text += cat(step.primitive, ' ', join(step.names, " "), step.numbers.empty() ? "" : " : ", join(step.numbers, " "),
                '\n');
  }
  return text;
}

Trace parse_trace(std::string_view text) {
  const std::vector<std::string_view> lines = pieces(text, '\n');
  if (lines.empty() || lines[0] != kHeader) fail("trace: the first line must be '", kHeader, "'");
  Trace trace;
  for (const std::string_view line : std::span(lines).subspan(1)) trace.push_back(parse_step(line));
  return trace;
}

}  // namespace treadle::schedule
