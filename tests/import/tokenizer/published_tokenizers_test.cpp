#include <gmock/gmock.h>

#include <array>
#include <chrono>
#include <random>

#include "import/tokenizer_import.h"
#include "support/testing.h"

namespace treadle::import {
namespace {

using runtime::Token;
using runtime::Tokenizer;
using ::testing::ElementsAre;

Tokenizer published(const Path& name) { return import_tokenizer(test::test_data() / name).value(); }

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  return parts;
}

struct Vocabulary {
  const char* model;
  const char* cases;
};

class Published : public ::testing::TestWithParam<Vocabulary> {
 protected:
  void SetUp() override { SKIP_WITHOUT_TEST_DATA(); }
};

TEST_P(Published, GivesThePublishedIdsAlsoFromAPackage) {
  const test::ScratchFolder folder;
  const Tokenizer imported = published(GetParam().model);
  imported.save(folder / runtime::kTokenizerFile);
  const Path cases = test::test_data() / "vocabularies" / GetParam().cases;
  const auto texts = split(read_file(cat(cases, ".gguf.inp")), "\n__ggml_vocab_test__\n");
  const auto lines = split(read_file(cat(cases, ".gguf.out")), "\n");
  ASSERT_GT(texts.size(), 40);
  ASSERT_EQ(texts.size(), lines.size());
  for (const Tokenizer& tokenizer : {imported, Tokenizer::load(folder / runtime::kTokenizerFile)}) {
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::vector<Token> tokens = tokenizer.encode(texts[i]);
      EXPECT_EQ(cat(tokens.empty() ? "" : " ", join(tokens, " ")), lines[i]) << texts[i];
      EXPECT_EQ(tokenizer.decode(tokens), texts[i]);
    }
  }
}

TEST_P(Published, DecodesWhatItEncodes) {
  constexpr std::array kFragments = {"the", "The", "'ll",  " ",    " ",  "  ", "\n",     "\r\n", "\t", "1", "234",
                                     "é",   "ß",   "你好", "한글", "🦙", "Ġ",  "<0x41>", "<",    ">",  ".", "\x01"};
  const Tokenizer tokenizer = published(GetParam().model);
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string text;
    for (size_t count = random() % 12; count > 0; --count) text += kFragments[random() % kFragments.size()];
    ASSERT_EQ(tokenizer.decode(tokenizer.encode(text)), text);
  }
}

// Quadratic work on a megabyte would take many minutes.
TEST_P(Published, EncodesAHugeWordQuickly) {
  const Tokenizer tokenizer = published(GetParam().model);
  for (const std::string_view unit : {"a", " ", "7", "ab", "\n "}) {
    std::string text;
    while (text.size() < 1'000'000) text += unit;
    text += "§";
    const auto start = std::chrono::steady_clock::now();
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << unit;
    EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(60)) << unit;
  }
}

INSTANTIATE_TEST_SUITE_P(Vocabularies, Published,
                         ::testing::Values(Vocabulary{"vocabularies/llama-spm.gguf", "llama-spm"},
                                           Vocabulary{"vocabularies/gpt-2.gguf", "gpt-2"},
                                           Vocabulary{"vocabularies/deepseek-llm.gguf", "deepseek-llm"},
                                           Vocabulary{"vocabularies/deepseek-coder.gguf", "deepseek-coder"},
                                           Vocabulary{"tokenizers/llama2", "llama-spm"}));

TEST(Stories, DecodesItsPublishedText) {
  SKIP_WITHOUT_TEST_DATA();
  const std::string text = read_file(test::test_data() / "stories260K/expected-greedy.txt");
  for (const char* model : {"stories260K", "stories260K.gguf"}) {
    const Tokenizer tokenizer = published(model);
    const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = true});
    EXPECT_EQ(tokens.front(), 1);
    EXPECT_EQ(tokenizer.decode(tokens), text);
    EXPECT_EQ(tokenizer.size(), 512);
    EXPECT_EQ(tokenizer.start_token(), 1);
    EXPECT_THAT(tokenizer.end_tokens(), ElementsAre(2));
  }
}

TEST(Llama2, KeepsATemplatesTokensApartFromAMessages) {
  SKIP_WITHOUT_TEST_DATA();
  const Tokenizer tokenizer = published("tokenizers/llama2");
  const std::array<runtime::TextSpan, 1> message = {{{3, 11}}};
  const auto tokens = tokenizer.encode("<s>a </s> b</s><s>", {.add_special = true, .literal = message});
  EXPECT_EQ(tokenizer.decode(tokens), "a </s> b");
  EXPECT_THAT(tokens, ElementsAre(1, 29874, 1533, 29879, 29958, 289, 2, 1));
}

}  // namespace
}  // namespace treadle::import
