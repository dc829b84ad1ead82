// A vocabulary arranged so that a constraint can judge all of its tokens quickly.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

struct TokenIndex {
  // A trie, in the order of a walk. Tokens with the same bytes are a node each.
  struct Node {
    uint8_t byte = 0;
    uint8_t depth = 0;  // how many bytes come before it
    int32_t end = 0;    // the first node that is not below it
    Token token = -1;   // that ends here
  };
  static constexpr uint8_t kNotPlain = 255;
  // Longer tokens are never allowed. Shorter ones can spell their text.
  static constexpr size_t kMaxBytes = 254;

  // A model's `vocabulary` may be larger or smaller than its tokenizer's.
  TokenIndex(const Tokenizer& tokenizer, int vocabulary, std::span<const Token> stop_tokens);

  Tokenizer tokenizer;
  std::vector<Token> stop_tokens;
  std::vector<Node> all;
  // Most tokens are plain: whole characters, none of which a JSON string escapes. Within a string, only their lengths
  // matter, and only the others need a walk.
  std::vector<uint8_t> plain_lengths;
  std::vector<Node> not_plain;
};

}  // namespace treadle::runtime
