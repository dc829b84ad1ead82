#include "runtime/text/json/token_index.h"

#include <algorithm>
#include <utility>

#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

using Spelling = std::pair<std::string, Token>;

uint8_t plain_length(std::string_view text) {
  uint8_t length = 0;
  for (; !text.empty(); ++length) {
    const auto [code, size, state] = first_character(text);
    if (state != Utf8Character::State::kWhole || code < ' ' || code == '"' || code == '\\')
      return TokenIndex::kNotPlain;
    text.remove_prefix(size);
  }
  return length;
}

std::vector<TokenIndex::Node> make_trie(const std::vector<Spelling>& sorted) {
  std::vector<TokenIndex::Node> nodes;
  std::vector<size_t> path;
  const auto close_below = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].end = static_cast<int32_t>(nodes.size());
  };
  std::string_view previous;
  for (const auto& [text, token] : sorted) {
    const size_t shared = std::ranges::mismatch(text, previous).in1 - text.begin();
    close_below(std::min(shared, text.size() - 1));
    while (path.size() < text.size()) {
      nodes.push_back({static_cast<uint8_t>(text[path.size()]), static_cast<uint8_t>(path.size())});
      path.push_back(nodes.size() - 1);
    }
    nodes.back().token = token;
    previous = text;
  }
  close_below(0);
  return nodes;
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocabulary, std::span<const Token> stop_tokens)
    : tokenizer(tokenizer), plain_lengths(vocabulary, kNotPlain) {
  std::vector<Spelling> spellings;
  for (Token token = 0; token < vocabulary; ++token) {
    std::string text = tokenizer.bytes(token);
    if (std::ranges::find(stop_tokens, token) != stop_tokens.end()) {
      this->stop_tokens.push_back(token);
    } else if (!text.empty() && text.size() <= kMaxBytes) {
      plain_lengths[token] = plain_length(text);
      spellings.emplace_back(std::move(text), token);
    }
  }
  std::ranges::sort(spellings);
  all = make_trie(spellings);
  std::erase_if(spellings, [&](const Spelling& spelling) { return plain_lengths[spelling.second] != kNotPlain; });
  not_plain = make_trie(spellings);
}

}  // namespace treadle::runtime
