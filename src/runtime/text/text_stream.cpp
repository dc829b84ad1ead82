#include "runtime/text/text_stream.h"

#include <algorithm>

#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

// Where the longest end of `text` that begins `stop` starts; the size of `text` if there is none.
size_t start_of_partial_match(std::string_view text, std::string_view stop) {
  size_t at = text.size() - std::min(text.size(), stop.size());
  while (!stop.starts_with(text.substr(at))) ++at;
  return at;
}

}  // namespace

TextStream::TextStream(Tokenizer tokenizer, std::span<const Token> before, std::vector<std::string> stop_strings)
    : tokenizer_(std::move(tokenizer)),
      stop_strings_(std::move(stop_strings)),
      started_(std::ranges::any_of(before, [this](Token token) { return !tokenizer_.bytes(token).empty(); })) {
  std::erase(stop_strings_, "");
  // Valid UTF-8 matches valid UTF-8 only at whole characters.
  for (std::string& stop : stop_strings_) stop = repair_utf8(stop);
}

std::string TextStream::push(Token token) {
  if (stopped_) return {};
  partial_ += tokenizer_.bytes(token, !started_);
  started_ = started_ || !tokenizer_.bytes(token).empty();
  return release(false);
}

std::string TextStream::finish() { return stopped_ ? std::string() : release(true); }

bool TextStream::stopped() const { return stopped_; }

std::string TextStream::release(bool at_end) {
  const size_t settled = partial_.size() - (at_end ? 0 : unfinished_size(partial_));
  held_ += repair_utf8(std::string_view(partial_).substr(0, settled));
  partial_.erase(0, settled);

  size_t safe = held_.size();
  for (const std::string& stop : stop_strings_) safe = std::min(safe, held_.find(stop));
  stopped_ = safe < held_.size();
  if (!stopped_ && !at_end) {
    for (const std::string& stop : stop_strings_) safe = std::min(safe, start_of_partial_match(held_, stop));
  }
  std::string text = held_.substr(0, safe);
  held_.erase(0, safe);
  return text;
}

}  // namespace treadle::runtime
