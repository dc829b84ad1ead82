#include "serve/chat_dialect.h"

namespace treadle::serve {
namespace {

const std::string& template_for_tools(const runtime::Tokenizer& tokenizer) {
  const runtime::ChatSettings& chat = tokenizer.chat();
  return chat.tool_template.empty() ? chat.chat_template : chat.tool_template;
}

const ToolFormat& format_for(const runtime::Tokenizer& tokenizer) {
  const ToolFormat* known = tool_format_of(template_for_tools(tokenizer));
  return known != nullptr ? *known : hermes_format();
}

std::string read_content(const Field& content) {
  if (content.json().is_string()) return content.text();
  if (!content.json().is_array()) content.expect("a string or a list of parts");
  std::vector<std::string_view> texts;
  for (const Field& part : content.items()) {
    const std::string_view type = part["type"].text();
    if (type != "text" && type != "refusal") part["type"].expect("\"text\", since this model reads only text");
    texts.push_back(part[type].text());
  }
  return join(texts, "\n");
}

// What is not JSON stays a string: the model may have written it so.
Json parse_arguments(const Field& arguments) {
  if (arguments.json().is_object()) return arguments.json();
  const std::string& text = arguments.text();
  try {
    return text.empty() ? Json::object() : parse_body(text);
  } catch (const ApiError&) {
    return text;
  }
}

Json read_calls(const Field& given, bool text_arguments) {
  Json calls = Json::array();
  for (const Field& call : given.items()) {
    Json arguments = parse_arguments(call["function"]["arguments"]);
    if (text_arguments && !arguments.is_string()) arguments = dump(arguments);
    calls.push_back({{"id", call["id"] ? call["id"].text() : ""},
                     {"type", "function"},
                     {"function", {{"name", call["function"]["name"].text()}, {"arguments", std::move(arguments)}}}});
  }
  return calls;
}

void append_line(Json& message, std::string_view line) {
  auto& content = message["content"].get_ref<std::string&>();
  content += cat(content.empty() ? "" : "\n", line);
}

// Some templates refuse a system message, so none is added.
void add_instructions(Json& first, const std::string& instructions) {
  const std::string content = first["content"].is_string() ? first["content"] : "";
  first["content"] =
      first["role"] == "system" ? cat(content, "\n\n", instructions) : cat(instructions, "\n\n", content);
}

}  // namespace

ChatDialect::ChatDialect(const runtime::Tokenizer& tokenizer)
    : template_(tokenizer),
      format_(format_for(tokenizer)),
      reasons_(tokenizer.chat().chat_template.find(kThinkClose) != std::string::npos) {
  std::vector<std::string_view> markers = {kThinkOpen, kThinkClose, kNameSeparator};
  markers.insert(markers.end(), format_.openers.begin(), format_.openers.end());
  markers.insert(markers.end(), format_.closers.begin(), format_.closers.end());
  for (const std::string_view marker : markers) {
    const std::vector<runtime::Token> tokens = tokenizer.encode(marker);
    if (tokens.size() == 1 && tokenizer.bytes(tokens[0]).empty()) hidden_markers_[tokens[0]] = marker;
  }

  if (tool_format_of(template_for_tools(tokenizer)) == nullptr) return;
  const Json trial = parse_body(R"({
      "tools": [{"type": "function", "function": {"name": "f", "description": "trial_tool", "parameters":
          {"type": "object", "properties": {"a": {"type": "integer", "description": "a"}}}}}],
      "messages": [{"role": "user", "content": "u"},
          {"role": "assistant", "tool_calls": [{"id": "0", "function": {"name": "f", "arguments": {"trial_key": 1}}}]},
          {"role": "tool", "content": "t"}]})");
  for (const CallStyle style :
       {CallStyle{true, false, false}, {true, true, false}, {true, false, true}, {true, true, true}}) {
    if (!shows(trial, style, R"({"trial_key":)")) continue;
    style_ = style;
    break;
  }
  lists_tools_ = shows(trial, style_, "trial_tool");
}

bool ChatDialect::shows(const Json& request, const CallStyle& style, std::string_view expected) const {
  try {
    const Json messages = read_messages(Field(request)["messages"], style);
    return template_.apply({{"messages", messages}, {"tools", request["tools"]}}).text.find(expected) !=
           std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

std::string_view ChatDialect::hidden_marker(runtime::Token token) const {
  const auto found = hidden_markers_.find(token);
  return found == hidden_markers_.end() ? std::string_view() : found->second;
}

Json ChatDialect::read_messages(const Field& messages, const CallStyle& style) const {
  Json result = Json::array();
  bool after_result = false;
  for (const Field& given : messages.items()) {
    given.object();
    const std::string role = given["role"].text() == "developer" ? "system" : given["role"].text();
    if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
      given["role"].expect(R"("system", "developer", "user", "assistant" or "tool")");
    }
    const Field content = given["content"];
    Json message = {{"role", role}, {"content", role == "assistant" && !content ? "" : read_content(content)}};
    for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
      if (given[key]) message[key] = given[key].text();
    }

    Json calls = read_calls(given["tool_calls"], style.text_arguments);
    if (!style.native) {
      for (const Json& call : calls)
        append_line(message, cat("<tool_call>\n", dump(call["function"]), "\n</tool_call>"));
    } else if (!calls.empty()) {
      message["tool_calls"] = std::move(calls);
      if (style.null_content) message["content"] = nullptr;
    }
    if (role == "tool" && !style.native) {
      // Many templates insist that user and assistant take turns.
      if (!after_result) result.push_back({{"role", "user"}, {"content", ""}});
      append_line(result.back(), cat("<tool_response>\n", read_content(content), "\n</tool_response>"));
    } else {
      result.push_back(std::move(message));
    }
    after_result = role == "tool";
  }
  if (result.empty()) messages.expect("a list of at least one message");
  return result;
}

runtime::ChatPrompt ChatDialect::render(const Field& request, const Tools& tools) const {
  const Field extra = request["chat_template_kwargs"];
  Json variables = extra ? extra.object() : Json::object();
  if (const Field effort = request["reasoning_effort"]) {
    variables.emplace("reasoning_effort", effort.text());
    variables.emplace("enable_thinking", effort.text() != "none");
  }
  variables["messages"] = read_messages(request["messages"], style_);
  variables.erase("tools");
  if (!tools.offered.empty() && lists_tools_) {
    variables["tools"] = tools.offered;
  } else if (!tools.offered.empty()) {
    add_instructions(variables["messages"].front(), explain_tools(tools, format_));
  }
  try {
    return template_.apply(variables);
  } catch (const Error& error) {
    request["messages"].refuse(error.what());
  }
}

}  // namespace treadle::serve
