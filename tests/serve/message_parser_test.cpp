#include "serve/message_parser.h"

#include <gtest/gtest.h>

#include <random>
#include <tuple>

namespace treadle::serve {
namespace {

using Parts = std::tuple<std::string, std::string, std::vector<ToolCall>>;

MessageSyntax syntax_of(std::string_view chat_template) {
  const ToolFormat* format = tool_format_of(chat_template);
  return {.format = format, .bare_calls = format != nullptr && format->bare, .tools = {"f"}};
}

Parts parse(const MessageSyntax& syntax, std::string_view text, size_t step = SIZE_MAX) {
  MessageParser parser(syntax);
  Message message;
  for (; !text.empty(); text.remove_prefix(std::min(step, text.size()))) parser.push(text.substr(0, step), message);
  parser.finish(message);
  return {message.reasoning, message.content, message.calls};
}

TEST(MessageParser, PlainTextPassesUnchanged) {
  for (const std::string text :
       {"", " \n", " a  b \n", "<thin", "a <think>b</think>", "1 < 2 <tool_", "<tool_call>", R"({"name": "g"} )",
        R"(<tool_call>{"name": 1}</tool_call>)", R"(<tool_call>{"name": "f", "arguments": 3})", "<tool_call>{]}"}) {
    for (const char* chat_template : {"", "<tool_call>", "<|start_header_id|>ipython", "<｜tool▁sep｜>"}) {
      EXPECT_EQ(parse(syntax_of(chat_template), text), Parts("", text, {})) << chat_template;
    }
  }
}

TEST(MessageParser, TextIsNotHeldLongerThanItMustBe) {
  const MessageSyntax syntax = syntax_of("<tool_call>");
  MessageParser parser(syntax);
  Message message;
  parser.push("<think>\nOne </", message);
  EXPECT_EQ(message.reasoning, "One");
  parser.push("think>\n\nTwo <t", message);
  EXPECT_EQ(message.content, "Two");
  parser.push("x", message);
  EXPECT_EQ(message.content, "Two <tx");
}

TEST(MessageParser, APromptMayHaveOpenedTheReasoning) {
  const MessageSyntax syntax{.starts_in_reasoning = true};
  EXPECT_EQ(parse(syntax, "a\n</think>\nb"), Parts("a", "b", {}));
  EXPECT_EQ(parse(syntax, "<think>\na</think>b"), Parts("a", "b", {}));
  EXPECT_EQ(parse(syntax, "a</thi"), Parts("a</thi", "", {}));
}

TEST(MessageParser, FindsCallsAmongText) {
  const MessageSyntax hermes = syntax_of("<tool_call>");
  const std::vector<ToolCall> call = {{"f", R"({"a":"\\"})"}};
  EXPECT_EQ(parse(hermes, R"(Use <tool_call>. <tool_call>{"arguments": {"a": "\\"}, "name": "f"}</tool_call> Done)"),
            Parts("", "Use <tool_call>. Done", call));
  EXPECT_EQ(parse(hermes, R"(<tool_call>{"name": "f", "arguments": "{\"a\": \"\\\\\"}"})"), Parts("", "", call));
  EXPECT_EQ(parse(hermes, R"(<think><tool_call>{"name": "f"}</think>)"), Parts(R"(<tool_call>{"name": "f"})", "", {}));
  EXPECT_EQ(parse(syntax_of("<|start_header_id|>ipython"), R"( {"name": "f", "parameters": {"a": "\\"}})"),
            Parts("", "", call));
}

TEST(MessageParser, TheResultDoesNotDependOnTheCuts) {
  const std::vector<std::string> fragments = {"<think>",
                                              "</think>",
                                              "<tool_call>",
                                              "</tool_call>",
                                              "<|python_tag|>",
                                              "<｜tool▁call▁begin｜>",
                                              "f<｜tool▁sep｜>",
                                              "<｜tool▁call▁end｜>",
                                              R"({"name": "f"})",
                                              R"({"name": "f"})",
                                              "{",
                                              "}",
                                              "\"",
                                              "\\",
                                              "\n",
                                              " ",
                                              "<",
                                              ";",
                                              "`",
                                              "word",
                                              std::string(250, 'x')};
  std::mt19937 random(1);
  int with_calls = 0;
  for (const char* chat_template : {"", "<tool_call>", "<|start_header_id|>ipython", "<｜tool▁sep｜>"}) {
    MessageSyntax syntax = syntax_of(chat_template);
    for (int trial = 0; trial < 1000; ++trial) {
      syntax.starts_in_reasoning = trial % 8 == 0;
      std::string text;
      for (size_t count = random() % 10; count > 0; --count) text += fragments[random() % fragments.size()];
      const Parts whole = parse(syntax, text);
      ASSERT_EQ(parse(syntax, text, 1 + random() % 7), whole) << text;
      with_calls += std::get<2>(whole).empty() ? 0 : 1;
    }
  }
  EXPECT_GT(with_calls, 50);
}

}  // namespace
}  // namespace treadle::serve
