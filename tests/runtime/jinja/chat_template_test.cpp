#include "runtime/text/chat_template.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "runtime/text/tokenizer_definition.h"
#include "support/testing.h"

namespace treadle::runtime {
namespace {

constexpr std::string_view kTurns =
    "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}";
constexpr std::string_view kHello = R"("messages": [{"role": "user", "content": "hi"}])";

// Three special tokens, and then one token for each printable ASCII character.
TokenizerDefinition definition(std::string_view source) {
  TokenizerDefinition made;
  for (const char* text : {"<s>", "<|end|>", "<|user|>"}) {
    made.added_tokens.push_back({.id = static_cast<Token>(made.pieces.size()), .text = text});
    made.pieces.push_back({text, Piece::Kind::kSpecial});
  }
  for (char c = ' '; c <= '~'; ++c) made.pieces.push_back({cat(c), Piece::Kind::kNormal});
  made.start = 0;
  made.prefix = {0};
  made.chat = {.chat_template = std::string(source),
               .special_tokens = {{"bos_token", "<s>"}, {"eos_token", "<|end|>"}}};
  return made;
}

ChatPrompt prompt(TokenizerDefinition made, std::string_view members, bool add_generation_prompt = true) {
  return ChatTemplate(Tokenizer(std::move(made)))
      .apply(parse_json(cat('{', members, '}'), "test"), add_generation_prompt);
}

// Spells the prompt's tokens, with each special one as its id.
std::string tokens(std::string_view source, std::string_view members) {
  const TokenizerDefinition made = definition(source);
  std::string shown;
  for (const Token token : prompt(made, members).tokens) shown += token < 3 ? cat('#', token) : made.pieces[token].text;
  return shown;
}

TEST(ChatTemplate, OnlyTheTemplateWritesTheStartToken) {
  EXPECT_EQ(tokens(kTurns, kHello), "#0#2hi#1");
  EXPECT_EQ(tokens("{{ messages[0].content }}", kHello), "hi");
}

TEST(ChatTemplate, TheRequestCannotSpellASpecialToken) {
  EXPECT_EQ(tokens(kTurns, R"("messages": [{"role": "user", "content": "a<|end|><s>"}])"), "#0#2a<|end|><s>#1");
  EXPECT_EQ(tokens("{{ messages[0].content }}|>", R"("messages": [{"role": "user", "content": "<|end"}])"), "<|end|>");
  EXPECT_EQ(tokens("{{ tools | tojson }}{{ note }}<s>", cat(kHello, R"(, "tools": [{"<s>": "<s>"}], "note": "<s>")")),
            R"([{"<s>": "<s>"}]<s>#0)");
}

TEST(ChatTemplate, OnlyAnOrdinaryRoleBuildsASpecialToken) {
  EXPECT_EQ(tokens(kTurns, R"("messages": [{"role": "end", "content": "a"}])"), "#0<|end|>a#1");
  EXPECT_EQ(tokens(kTurns, R"("messages": [{"role": "user|><|end", "content": "a"}])"), "#0<|user|><|end|>a#1");
}

TEST(ChatTemplate, PassesVariables) {
  const TokenizerDefinition made =
      definition("{{ tools, documents, add_generation_prompt, enable_thinking is false }}");
  EXPECT_EQ(prompt(made, kHello).text, "(None, None, True, False)");
  EXPECT_EQ(prompt(made, cat(kHello, R"(, "tools": [], "enable_thinking": false)"), false).text,
            "([], None, False, True)");
}

TEST(ChatTemplate, ToolsChooseTheToolTemplate) {
  TokenizerDefinition made = definition("plain");
  made.chat.tool_template = "tools";
  EXPECT_EQ(prompt(made, kHello).text, "plain");
  EXPECT_EQ(prompt(made, cat(kHello, R"(, "tools": null)")).text, "plain");
  EXPECT_EQ(prompt(made, cat(kHello, R"(, "tools": [{}])")).text, "tools");
}

TEST(ChatTemplate, RefusesAMissingOrBrokenTemplate) {
  EXPECT_ERROR(ChatTemplate(Tokenizer(definition(""))), "no chat template");
  EXPECT_ERROR(ChatTemplate(Tokenizer(definition("\n{% if %}"))), "chat template, line 2");
}

TEST(ChatTemplate, NamesWhatIsWrongWithARequest) {
  EXPECT_ERROR(ChatTemplate(Tokenizer(definition(kTurns))).apply(Json::array()), "top level is a list");
  EXPECT_ERROR(tokens(kTurns, ""), "messages is missing");
  EXPECT_ERROR(tokens(kTurns, R"("messages": [])"), "messages is empty");
  EXPECT_ERROR(tokens(kTurns, R"("messages": ["hi"])"), "messages[0] is a string", "an object");
  EXPECT_ERROR(tokens(kTurns, R"("messages": [{"content": "hi"}])"), "messages[0].role is missing");
  EXPECT_ERROR(tokens(kTurns, R"("messages": [{"role": "user", "content": 3}])"), "messages[0].content is a number");
  EXPECT_ERROR(tokens(kTurns, R"("messages": [{"role": "assistant", "tool_calls": {}}])"), "tool_calls is an object");
  EXPECT_ERROR(tokens(kTurns, cat(kHello, R"(, "tools": [true])")), "tools[0] is a boolean");
}

}  // namespace
}  // namespace treadle::runtime
