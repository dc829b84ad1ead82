#include "serve/tool_format.h"

namespace treadle::serve {

const ToolFormat& hermes_format() {
  static const ToolFormat format{
      .openers = {"<tool_call>"},
      .closers = {"</tool_call>"},
      .forced_opening = "<tool_call>\n",
      .example = "<tool_call>\n{\"name\": \"TOOL_NAME\", \"arguments\": {\"PARAMETER\": \"VALUE\"}}\n</tool_call>"};
  return format;
}

const ToolFormat* tool_format_of(std::string_view chat_template) {
  static const ToolFormat llama{
      .openers = {"<|python_tag|>"},
      .closers = {";", ","},
      .bare = true,
      .arguments_key = "parameters",
      .example = R"({"name": "TOOL_NAME", "parameters": {"PARAMETER": "VALUE"}})",
  };
  static const ToolFormat deepseek_v3{
      .openers = {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"},
      .closers = {"```", "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
      .example =
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>TOOL_NAME\n```json\n"
          "{\"PARAMETER\": \"VALUE\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"};
  static const ToolFormat deepseek_v31{
      .openers = deepseek_v3.openers,
      .closers = deepseek_v3.closers,
      .example =
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>TOOL_NAME<｜tool▁sep｜>{\"PARAMETER\": \"VALUE\"}"
          "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"};

  const auto has = [&](std::string_view text) { return chat_template.find(text) != std::string_view::npos; };
  if (has(kNameSeparator)) return has("```json") ? &deepseek_v3 : &deepseek_v31;
  // Qwen3-Coder puts XML between the same tags.
  if (has("<tool_call>") && !has("<function=")) return &hermes_format();
  if (has("<|start_header_id|>") && has("ipython")) return &llama;
  return nullptr;
}

}  // namespace treadle::serve
