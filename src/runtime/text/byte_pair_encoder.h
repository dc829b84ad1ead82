#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer_definition.h"

namespace treadle::runtime {

// Turns a word into pieces: one for each character at first, then merged by rank, in O(n log n).
class BytePairEncoder {
 public:
  // Memory that one thread reuses from word to word.
  class Scratch {
    friend BytePairEncoder;
    struct Symbol {
      Token token;
      uint32_t previous;
      uint32_t next;
      const Merge* merge;  // with the next symbol, if there is one
    };
    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // a rank above a position, least first
  };

  // `definition` must outlive this, and every id in it must be in range.
  explicit BytePairEncoder(const TokenizerDefinition& definition);

  // Appends to `tokens`. `word` is valid UTF-8, of under 4 GiB.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

 private:
  size_t piece_slot(std::string_view text) const;
  size_t merge_slot(Token left, Token right) const;
  const Merge* find_merge(Token left, Token right) const;
  size_t seam(Token left, Token right) const { return size_t{edges_[left].last} << 8U | edges_[right].first; }
  void merge_and_flush(Scratch& scratch, std::vector<Token>& tokens) const;

  const TokenizerDefinition& definition_;
  // Open-addressed tables of indices, which fill several times faster than node-based maps. -1 is a free slot.
  std::vector<Token> piece_table_;
  std::vector<int32_t> merge_table_;
  std::array<Token, 256> byte_tokens_{};

  // The last byte of a piece's first character, and of its last. No merge ever crosses a pair of characters whose
  // seam is not in `seams_`. That cuts a text with no pre-tokenizer, all one word, into runs that stay in the cache.
  struct Edges {
    uint8_t first = 0;
    uint8_t last = 0;
  };
  std::vector<Edges> edges_;
  std::bitset<65536> seams_;
};

}  // namespace treadle::runtime
