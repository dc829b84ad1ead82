#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

// A text that remembers, through every rewrite, which of its bytes came from EncodeOptions::literal.
struct MarkedText {
  static constexpr char kLiteral = 1;

  std::string text;
  std::string marks;  // one for each byte; empty if the caller named no literal range

  bool touches_literal(TextSpan span) const {
    return !marks.empty() &&
           std::string_view(marks).substr(span.begin, span.end - span.begin).find(kLiteral) != std::string_view::npos;
  }

  MarkedText slice(TextSpan span) const {
    const size_t size = span.end - span.begin;
    return {text.substr(span.begin, size), marks.empty() ? "" : marks.substr(span.begin, size)};
  }
};

// Copies a text while replacing ranges of it, from left to right.
class TextEditor {
 public:
  explicit TextEditor(const MarkedText& source) : source_(source) {}

  void replace(TextSpan span, std::string_view replacement) {
    keep_until(span.begin);
    result_.text += replacement;
    if (!source_.marks.empty()) {
      result_.marks.append(replacement.size(), source_.touches_literal(span) ? MarkedText::kLiteral : '\0');
    }
    done_ = span.end;
  }

  MarkedText finish() {
    keep_until(source_.text.size());
    return std::move(result_);
  }

 private:
  void keep_until(size_t end) {
    result_.text.append(source_.text, done_, end - done_);
    if (!source_.marks.empty()) result_.marks.append(source_.marks, done_, end - done_);
  }

  const MarkedText& source_;
  MarkedText result_;
  size_t done_ = 0;
};

}  // namespace treadle::runtime
