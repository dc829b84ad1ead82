#pragma once

#include <array>
#include <cstdio>

#include "runtime/text/tokenizer_definition.h"

namespace treadle::runtime {

// Ids 0 to 255 are the bytes, and these follow.
enum SmallToken : Token { kStart = 256, kEnd, kSpace, kA, kB, kAb, kSpaceAb, kAa };

// A tokenizer in the style of Llama 2.
inline TokenizerDefinition small_definition() {
  TokenizerDefinition definition;
  for (int byte = 0; byte < 256; ++byte) {
    std::array<char, 16> text{};
    std::snprintf(text.data(), text.size(), "<0x%02X>", byte);
    definition.pieces.push_back({text.data(), Piece::Kind::kByte});
  }
  for (const char* text : {"<s>", "</s>"}) definition.pieces.push_back({text, Piece::Kind::kSpecial});
  for (const char* text : {"▁", "a", "b", "ab", "▁ab", "aa"}) definition.pieces.push_back({text, Piece::Kind::kNormal});
  definition.merges = {{kA, kB, kAb, 0}, {kSpace, kAb, kSpaceAb, 1}, {kA, kA, kAa, 2}};
  definition.added_tokens = {{kStart, "<s>"}, {kEnd, "</s>"}};
  definition.normalizer = {{.kind = TextStep::Kind::kPrepend, .text = " "}, {TextStep::Kind::kReplace, " ", "▁"}};
  definition.falls_back_to_bytes = true;
  definition.space_mark = "▁";
  definition.drops_first_space = true;
  definition.prefix = {kStart};
  definition.start = kStart;
  definition.end_tokens = {kEnd};
  return definition;
}

}  // namespace treadle::runtime
