#include "runtime/text/text_stream.h"

#include <gtest/gtest.h>

#include <random>

#include "runtime/text/small_tokenizer.h"
#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

TextStream stream_with(std::vector<std::string> stops, const std::vector<Token>& before = {}) {
  return {Tokenizer(small_definition()), before, std::move(stops)};
}

TEST(TextStream, KeepsALeadingSpaceOnlyAfterText) {
  EXPECT_EQ(stream_with({}).push(kSpaceAb), "ab");
  EXPECT_EQ(stream_with({}, {kStart}).push(kSpaceAb), "ab");
  EXPECT_EQ(stream_with({}, {kStart, kA}).push(kSpaceAb), " ab");
}

TEST(TextStream, WaitsForAWholeCharacter) {
  TextStream stream = stream_with({});
  for (const Token byte : {0xF0, 0x9F, 0xA6}) EXPECT_EQ(stream.push(byte), "");
  EXPECT_EQ(stream.push(0x99), "🦙");
  EXPECT_EQ(stream.push(0xFF), "\uFFFD");
  EXPECT_EQ(stream.push(0xE2), "");
  EXPECT_EQ(stream.push(kA), "\uFFFDa");
  EXPECT_EQ(stream.push(0xE2), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, StopsAcrossTokens) {
  TextStream stream = stream_with({"", "b a"});
  EXPECT_EQ(stream.push(kAb), "a");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push(kSpaceAb), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.push(kA) + stream.finish(), "");
}

TEST(TextStream, ReleasesAStopStringThatDoesNotFinish) {
  TextStream stream = stream_with({"aab"});
  EXPECT_EQ(stream.push(kAa), "");
  EXPECT_EQ(stream.push(kA), "a");
  EXPECT_EQ(stream.push('!'), "aa!");
  EXPECT_EQ(stream.push(kA), "");
  EXPECT_EQ(stream.finish(), "a");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, AgreesWithCuttingTheDecodedText) {
  constexpr std::array<Token, 12> kTokens = {kA, kB, kAb, kAa, kSpace, kSpaceAb, kEnd, 0xC3, 0xA9, 0xE2, 0x82, 0xAC};
  constexpr std::array kFragments = {"a", "b", " ", "é", "€"};
  const Tokenizer tokenizer(small_definition());
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::vector<std::string> stops(random() % 3);
    for (std::string& stop : stops) {
      for (size_t count = 1 + random() % 4; count > 0; --count) stop += kFragments[random() % kFragments.size()];
    }
    TextStream stream(tokenizer, {}, stops);
    std::vector<Token> tokens;
    std::string shown;
    std::string decoded;
    size_t cut = std::string::npos;
    while (tokens.size() < 20 && cut == std::string::npos) {
      tokens.push_back(kTokens[random() % kTokens.size()]);
      const std::string part = stream.push(tokens.back());
      ASSERT_EQ(part, repair_utf8(part));
      shown += part;
      decoded = tokenizer.decode(tokens);
      for (const std::string& stop : stops) cut = std::min(cut, decoded.find(stop));
      ASSERT_EQ(stream.stopped(), cut != std::string::npos);
    }
    ASSERT_EQ(shown + stream.finish(), decoded.substr(0, cut));
  }
}

}  // namespace
}  // namespace treadle::runtime
