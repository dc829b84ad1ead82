#include "tune/experiment.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "compiler/scheduled_model.h"
#include "import/environment.h"
#include "support/error.h"

namespace treadle::tune {

Experiment experiment_from_environment() {
  const std::string text = import::first_variable({"TREADLE_SEARCH"});
  Experiment experiment;
  for (const auto piece : std::views::split(text, ',')) {
    const std::string_view setting(piece.begin(), piece.end());
    const std::string_view value = setting.substr(setting.find('=') + 1);
    const auto read = [&](std::string_view name, int& number) {
      return setting.starts_with(name) && !value.empty() &&
             std::from_chars(value.begin(), value.end(), number).ptr == value.end();
    };
    if (setting == "random") {
      experiment.random = true;
    } else if (setting.starts_with("start=")) {
      std::string pairs(value);
      std::ranges::replace(pairs, '+', ',');
      experiment.start = compiler::parse_decisions(pairs, "TREADLE_SEARCH");
    } else if (setting.starts_with("kernel=")) {
      experiment.kernel = value;
    } else if (!read("trials=", experiment.trials) && !read("seed=", experiment.seed)) {
      fail("TREADLE_SEARCH: '", setting, "' is none of random, start=DECISIONS, kernel=NAME, trials=N and seed=N");
    }
  }
  return experiment;
}

}  // namespace treadle::tune
