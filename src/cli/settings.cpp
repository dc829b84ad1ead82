#include "cli/settings.h"

#include <algorithm>
#include <array>

#include "cli/parse.h"

namespace treadle::cli {
namespace {

using runtime::GenerateOptions;
using runtime::SamplingOptions;

template <float SamplingOptions::* Field>
constexpr Setting real_setting(std::string_view name, std::string_view help) {
  return {name, help,
          [](GenerateOptions& options, std::string_view text) { options.sampling.*Field = parse_real(text); },
          [](const GenerateOptions& options) { return cat(options.sampling.*Field); }};
}

constexpr std::array kSettings = {
    Setting{
        "max_tokens", "Most tokens to generate (default: until the model stops or the context ends)",
        [](GenerateOptions& options, std::string_view text) { options.max_tokens = parse_integer(text, 1); },
        [](const GenerateOptions& options) { return options.max_tokens == INT_MAX ? "" : cat(options.max_tokens); }},
    real_setting<&SamplingOptions::temperature>("temperature", "Higher is more varied; 0 is greedy"),
    Setting{"top_k", "Keep this many of the likeliest tokens; 0 keeps all",
            [](GenerateOptions& options, std::string_view text) { options.sampling.top_k = parse_integer(text, 0); },
            [](const GenerateOptions& options) { return cat(options.sampling.top_k); }},
    real_setting<&SamplingOptions::top_p>("top_p", "Keep the likeliest tokens that sum to this probability"),
    real_setting<&SamplingOptions::min_p>("min_p", "Drop tokens less likely than this share of the likeliest"),
    real_setting<&SamplingOptions::repeat_penalty>("repeat_penalty", "Above 1, makes tokens already seen less likely"),
    Setting{"seed", "Makes sampling repeatable",
            [](GenerateOptions& options, std::string_view text) {
              options.sampling.seed = parse_integer<uint64_t>(text, 0);
            },
            [](const GenerateOptions& options) { return options.sampling.seed ? cat(*options.sampling.seed) : ""; }},
};

void change_setting(GenerateOptions& options, std::string_view assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) fail("expected NAME=VALUE, as in /set temperature=0.5;top_p=0.8");
  std::string name = lowercase(trim(assignment.substr(0, equals)));
  std::ranges::replace(name, '-', '_');
  if (name == "repetition_penalty") name = "repeat_penalty";  // as MLC and transformers call it
  const std::string_view value = trim(assignment.substr(equals + 1));

  if (name == "stop") {
    const auto strings = split(value, ',');
    options.stop = std::vector<std::string>(strings.begin(), strings.end());
    return;
  }
  const auto setting = std::ranges::find(kSettings, name, &Setting::name);
  if (setting == kSettings.end()) fail("no such setting. /set alone lists them.");
  setting->apply(options, value);
}

}  // namespace

void Setting::apply(GenerateOptions& options, std::string_view text) const {
  read(options, text);
  runtime::check_sampling(options.sampling);
}

std::span<const Setting> settings() { return kSettings; }

GenerateOptions generate_options(const GenerationFlags& flags, const runtime::LanguageModel& model) {
  GenerateOptions options{
      .sampling = runtime::advised_sampling(model), .stop = flags.stop, .ignore_eos = flags.ignore_eos};
  for (const auto& [setting, text] : flags.values) setting->apply(options, text);
  return options;
}

void change_settings(GenerateOptions& options, std::string_view assignments) {
  GenerateOptions changed = options;
  for (const std::string_view assignment : split(assignments, ';')) {
    try {
      change_setting(changed, assignment);
    } catch (const Error& error) {
      fail(assignment, ": ", error.what());
    }
  }
  options = std::move(changed);
}

std::string show_settings(const GenerateOptions& options) {
  std::string text;
  for (const Setting& setting : kSettings) text += cat(setting.name, '=', setting.show(options), "; ");
  return cat(text, "stop=", join(options.stop, ","));
}

}  // namespace treadle::cli
