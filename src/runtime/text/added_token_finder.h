#pragma once

#include <bitset>
#include <vector>

#include "runtime/text/marked_text.h"
#include "runtime/text/tokenizer_definition.h"

namespace treadle::runtime {

// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  struct Entry {
    AddedToken token;               // its text is searched for as it stands
    bool special = false;           // never matches literal text
    bool only_in_template = false;  // matches only in a text that has literal ranges
  };
  struct Part {
    TextSpan span;
    Token token = kNoToken;  // none for a stretch of ordinary text
  };

  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<Entry> entries);

  // Parts that cover `input` in order. None is empty.
  std::vector<Part> divide(const MarkedText& input) const;

 private:
  const AddedToken* longest_at(const MarkedText& input, size_t at) const;

  std::vector<Entry> entries_;  // sorted by text, so that those with a common prefix are a range
  std::bitset<256> first_bytes_;
};

}  // namespace treadle::runtime
