// How models mark their reasoning and their calls of tools.
#pragma once

#include <string_view>
#include <vector>

namespace treadle::serve {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
// DeepSeek writes a tool's name before or after this, and then only the arguments as JSON.
inline constexpr std::string_view kNameSeparator = "<｜tool▁sep｜>";

// A call is an opener, a JSON object, and any number of closers.
struct ToolFormat {
  std::vector<std::string_view> openers;
  std::vector<std::string_view> closers;
  bool bare = false;  // an answer that begins with the object needs no opener
  std::string_view arguments_key = "arguments";
  std::string_view forced_opening;  // ends the prompt when the answer must be a call
  std::string_view example;         // for a model whose template does not explain the format
};

const ToolFormat& hermes_format();
// The format that a chat template writes, or null if it is none of Hermes (Qwen's too), Llama 3 and DeepSeek.
const ToolFormat* tool_format_of(std::string_view chat_template);

}  // namespace treadle::serve
