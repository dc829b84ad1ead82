// What steers generation. One table serves both the flags and chat's /set.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/llm/request.h"

namespace treadle::cli {

struct Setting {
  std::string_view name;  // as /set takes it; the flag has dashes for its underscores
  std::string_view help;
  void (*read)(runtime::GenerateOptions& options, std::string_view text);
  std::string (*show)(const runtime::GenerateOptions& options);

  // Throws the cause if the value is malformed or out of range.
  void apply(runtime::GenerateOptions& options, std::string_view text) const;
};

std::span<const Setting> settings();

struct GenerationFlags {
  std::vector<std::pair<const Setting*, std::string>> values;
  std::vector<std::string> stop;
  bool ignore_eos = false;
};

// The publisher's advice, except where a flag says otherwise.
runtime::GenerateOptions generate_options(const GenerationFlags& flags, const runtime::LanguageModel& model);

// Reads "temperature=0.5;top_p=0.8". Changes nothing if it throws.
void change_settings(runtime::GenerateOptions& options, std::string_view assignments);
std::string show_settings(const runtime::GenerateOptions& options);

}  // namespace treadle::cli
