// tests/oracle/test_schemas.py compares what is generated with the jsonschema package.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "runtime/text/json/constraint.h"
#include "runtime/text/small_tokenizer.h"
#include "support/testing.h"

namespace treadle::runtime {
namespace {

constexpr Token kFirstLong = kAa + 1;

// With tokens that cross the borders of JSON's parts, and two that spell the same.
Tokenizer json_tokenizer() {
  TokenizerDefinition definition = small_definition();
  for (const char* text : {"\":", "\",\"", "\"}", "{\"", "[]", "12", "999", "0.", "e-", "null", "é", "日本", "abcdef",
                           "\\n", "a\"", "\n  ", ">{", "ab"}) {
    definition.pieces.push_back({text, Piece::Kind::kNormal});
  }
  return Tokenizer(definition);
}

class JsonTest : public ::testing::Test {
 protected:
  JsonConstraint constraint(std::string_view schema, const ReasoningMarks& marks = {}) const {
    return {index, JsonSchema(Json::parse(schema)), marks, true};
  }

  bool accepts(std::string_view schema, std::string_view text, const ReasoningMarks& marks = {}) const {
    JsonConstraint reader = constraint(schema, marks);
    for (const uint8_t byte : text) {
      if (reader.allowed()[byte] == 0) return false;
      reader.accept(byte);
    }
    return reader.allowed()[kEnd] != 0;
  }

  using Texts = std::initializer_list<std::string_view>;
  void check(std::string_view schema, Texts good, Texts bad) const {
    for (const std::string_view text : good) EXPECT_TRUE(accepts(schema, text)) << schema << " refuses " << text;
    for (const std::string_view text : bad) EXPECT_FALSE(accepts(schema, text)) << schema << " accepts " << text;
  }

  Tokenizer tokenizer = json_tokenizer();
  TokenIndex index{tokenizer, tokenizer.size() + 3, std::vector<Token>{kEnd}};
};

TEST_F(JsonTest, AnyValue) {
  check("{}", {"null", "true", "-0.5e+10", R"("\u00e9\/é😀")", R"({"a": [1, {}], "":"x"})", "[\n    1,\n\t2\n]", "[ ]"},
        {"", "nul", "01", "1.", "1e", "-", "[1,]", R"({"a"})", R"({"a":1,})", "\"\n\"", R"("\x")", R"("\ud800")", "1 ",
         "{}{}"});
  check("{}", {}, {" 1", "[  1]", "[\n\n1]", "[\n     1]", "[1 ,2]"});
  check("{}", {},
        {"\"\xC3\"", "\"\xC0\x80\"", "\"\xE0\x9F\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\x80\""});
  check("{}", {std::string(64, '[') + std::string(64, ']')}, {std::string(65, '[') + std::string(65, ']')});
}

TEST_F(JsonTest, Objects) {
  check(R"({"properties": {"b": {"type": "integer"}, "a": {}, "ab": {}, "no": false}, "required": ["a"]})",
        {R"({"a":1})", R"({"b": 1, "a": 2, "ab": 3})"},
        {"{}", "1", R"({"b":1})", R"({"a":1,"a":1})", R"({"a":1,"x":1})", R"({"a":1,"no":1})"});
  check(R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "integer"}})",
        {R"({"a":null,"ab":1,"":2})", R"({"b":1})"}, {R"({"a":1})", R"({"\u0061":1})", R"({"b":null})"});
  check(
      R"({"allOf": [{"properties": {"a": {"minimum": 2}}}, {"properties": {"a": {"type": "integer"}, "b": {}}, "required": ["b"]}]})",
      {R"({"a":2,"b":0})"}, {R"({"a":1,"b":0})", R"({"a":2.5,"b":0})", R"({"a":2})"});
}

TEST_F(JsonTest, ArraysAndRecursion) {
  check(R"({"prefixItems": [{"type": "null"}], "items": {"enum": [1, 12]}, "minItems": 2, "maxItems": 3})",
        {"[null,1]", "[null,12,1]"}, {"[null]", "[1,1]", "[null,1,1,1]", "[null,2]"});
  check(R"({"$defs": {"a/b c": {"anyOf": [{"type": "null"}, {"items": {"$ref": "#"}}]}}, "$ref": "#/$defs/a~1b%20c"})",
        {"null", "[[null],[]]"}, {"[[1]]"});
}

TEST_F(JsonTest, Strings) {
  check(R"({"type": "string", "minLength": 2, "maxLength": 3})", {R"("é😀")", R"("\n\u0041b")"},
        {R"("é")", R"("abcd")"});
  check(R"({"type": "string", "pattern": "^[а-я]+\\d?$|x\"", "maxLength": 3})", {R"("да1")", R"("ax\"")"},
        {R"("da")", R"("дада")", R"("1")"});
  check(R"({"type": "string", "format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
        {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("\u0032024-01-01")"});
  check(R"({"enum": ["a", "abc", 5, 50, null], "maxLength": 2, "maximum": 9})", {R"("a")", "5", "null"},
        {R"("abc")", "50"});
}

TEST_F(JsonTest, Numbers) {
  check(R"({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1})",
        {"0.5", "0.000000000000000001", "0.9999999999999999"},
        {"0", "0.0", "1", "0.99999999999999999", "-0.1", "1e-1"});
  check(R"({"type": "number", "minimum": -0.1, "maximum": 0.3})", {"-0.1", "0.3", "0"}, {"-0.11", "0.30001"});
  check(R"({"type": "integer", "minimum": 9007199254740993})", {"9007199254740993"}, {"9007199254740992"});
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const int least = static_cast<int>(random() % 300) - 150;
    const int most = least + 7 + static_cast<int>(random() % 120);
    const int step = 1 + static_cast<int>(random() % 7);
    const NumberRule rule({{{static_cast<long double>(least), true}}, {{static_cast<long double>(most), false}}, step},
                          true);
    for (int value = -300; value < 300; ++value) {
      std::optional<NumberRule::Prefix> prefix = NumberRule::Prefix();
      for (const char character : std::to_string(value)) prefix = prefix ? rule.extend(*prefix, character) : prefix;
      EXPECT_EQ(prefix && rule.is_whole(*prefix), value > least && value <= most && value % step == 0) << value;
    }
  }
}

TEST_F(JsonTest, ItMayBeginAfterReasoning) {
  const ReasoningMarks optional{"<think>", "</think>"};
  EXPECT_TRUE(accepts("{}", "<think>1 <</</think>\n\n[]", optional));
  EXPECT_FALSE(accepts("{}", "<think></think>\n\n\n[]", optional));
  EXPECT_TRUE(accepts("{}", "[]", optional));
  EXPECT_FALSE(accepts("{}", "<think>[]", optional));
  EXPECT_FALSE(accepts("{}", "<think></think><think></think>[]", optional));
  EXPECT_TRUE(accepts("{}", "so</think>[]", {"", "</think>"}));
  EXPECT_FALSE(accepts("{}", "[]", {"", "</think>"}));

  JsonConstraint special = constraint(R"({"type": "string"})", {"", "<s>"});
  ASSERT_EQ(special.allowed()[kStart], 1);
  special.accept(kStart);
  EXPECT_EQ(special.allowed()['x'], 0);
  special.accept('"');
  EXPECT_EQ(special.allowed()[kStart], 0);
}

// allowed() throws at a dead end.
TEST_F(JsonTest, RandomWalksEndInJsonAndTokensAreJudgedAsTheirBytes) {
  std::mt19937 random(1);
  for (
      const char* schema :
      {R"({"type": "object"})", R"({"items": {"type": "string", "minLength": 3, "maxLength": 7}, "minItems": 2})",
       R"({"items": {"type": "number", "minimum": -12.5, "exclusiveMaximum": 999.25}, "minItems": 150})",
       R"({"anyOf": [{"type": "string", "maxLength": 2}, {"const": "abcdefab"}, {"type": "integer", "multipleOf": 7}]})",
       R"({"type": "string", "pattern": "^(é|[^a-z]b|\\n){2,}$", "minLength": 4, "maxLength": 5})",
       R"({"properties": {"a": {"$ref": "#"}, "ab": {"format": "date-time"}}, "additionalProperties": {"type": "null"}})"}) {
    for (int walk = 0; walk < 6; ++walk) {
      JsonConstraint writer = constraint(schema);
      std::string text;
      while (!writer.finished()) {
        const std::span<const uint8_t> allowed = writer.allowed();
        if (text.size() < 40 && random() % 4 == 0) {
          JsonConstraint reader = constraint(schema);
          for (const uint8_t byte : text) reader.accept(byte);
          const auto token = static_cast<Token>(kFirstLong + random() % (tokenizer.size() - kFirstLong));
          const bool fits = std::ranges::all_of(tokenizer.bytes(token), [&](uint8_t byte) {
            return reader.allowed()[byte] != 0 && (reader.accept(byte), true);
          });
          EXPECT_EQ(allowed[token] != 0, fits) << schema << ": " << text << " and " << tokenizer.bytes(token);
        }
        Token token = 0;
        do token = static_cast<Token>(random() % allowed.size());
        while (allowed[token] == 0);
        if (token == kEnd) break;
        writer.accept(token);
        text += tokenizer.bytes(token);
      }
      EXPECT_TRUE(Json::accept(text)) << text;
    }
  }
}

TEST_F(JsonTest, WhatCannotBeEnforcedIsRefusedByName) {
  EXPECT_ERROR(constraint(R"({"properties": {"a": {"uniqueItems": true}}})"), "#/properties/a/uniqueItems",
               "cannot be enforced");
  EXPECT_ERROR(constraint(R"({"format": "regex"})"), "format regex");
  EXPECT_ERROR(constraint(R"json({"pattern": "(?=a)"})json"), "pattern", "lookaround");
  EXPECT_ERROR(constraint(R"({"multipleOf": 0.1})"), "multipleOf", "whole number");
  EXPECT_ERROR(constraint(R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})"), "oneOf", "anyOf");
  EXPECT_ERROR(constraint(R"({"$ref": "other.json"})"), "$ref must point into this schema");
  EXPECT_ERROR(constraint(R"({"$ref": "#/$defs/x"})"), "#/$defs/x", "not there");
  EXPECT_ERROR(constraint(R"({"anyOf": [{"$ref": "#"}]})"), "leads back");
  EXPECT_ERROR(constraint(R"({"type": "text"})"), "#/type");
  EXPECT_ERROR(constraint(R"({"items": 3})"), "#/items", "not number");
  for (const char* empty : {"false", R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", R"({"enum": []})",
                            R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})",
                            R"({"type": "string", "format": "uuid", "maxLength": 35})"}) {
    EXPECT_ERROR(constraint(empty), "admits no value");
  }
}

TEST_F(JsonTest, ATokenThatWouldTakeTooLongToJudgeIsAnError) {
  // Each choice remembers something else of a token's letters, so no two tokens lead to one state.
  TokenizerDefinition definition = small_definition();
  std::mt19937 random(1);
  for (int i = 0; i < 400; ++i) {
    std::string text(20, 'a');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 26);
    definition.pieces.push_back({text, Piece::Kind::kNormal});
  }
  const Tokenizer wordy(definition);
  const TokenIndex words(wordy, wordy.size(), {});
  Json schema;
  for (int i = 0; i < 250; ++i) {
    schema["anyOf"].push_back(
        {{"type", "string"}, {"pattern", cat(static_cast<char>('a' + i % 26), ".$")}, {"maxLength", 100 + i}});
  }
  JsonConstraint writer(words, JsonSchema(schema), {}, true);
  writer.accept('"');
  EXPECT_ERROR(writer.allowed(), "too many of the schema's choices");
}

TEST_F(JsonTest, ASchemaPastALimitIsRefused) {
  EXPECT_ERROR(JsonSchema(Json{{"enum", std::vector(50000, 1)}}), "50000 JSON values");
  EXPECT_ERROR(constraint(R"({"pattern": "a[ab]{40}$"})"), "too complex");
  EXPECT_ERROR(constraint(R"({"pattern": "((a{999}){999}){999}"})"), "too complex");
  Json choices;
  for (int i = 0; i < 40; ++i)
    choices["allOf"].push_back(Json::parse(R"({"anyOf": [{"minimum": 1}, {"maximum": 2}]})"));
  EXPECT_ERROR(JsonSchema(choices), "too complex");
  Json deep = true;
  for (int i = 0; i < 130; ++i) deep = Json{{"items", deep}};
  EXPECT_ERROR(JsonSchema(deep), "deeper than 128");
}

}  // namespace
}  // namespace treadle::runtime
