#include "runtime/text/byte_pair_encoder.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "runtime/text/byte_alphabet.h"
#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

constexpr int32_t kFree = -1;
constexpr uint32_t kNowhere = UINT32_MAX;
static_assert(kFree == kNoToken, "a free slot of the piece table reads as no token");

size_t table_size(size_t entries) { return std::bit_ceil(2 * entries + 1); }

}  // namespace

BytePairEncoder::BytePairEncoder(const TokenizerDefinition& definition)
    : definition_(definition),
      piece_table_(table_size(definition.pieces.size()), kFree),
      merge_table_(table_size(definition.merges.size()), kFree),
      edges_(definition.pieces.size()) {
  byte_tokens_.fill(kNoToken);
  for (Token id = 0; id < std::ssize(definition.pieces); ++id) {
    const auto& [text, kind] = definition.pieces[id];
    if (text.empty()) continue;
    const size_t first_size = first_character(text).size;
    edges_[id] = {static_cast<uint8_t>(text[first_size - 1]), static_cast<uint8_t>(text.back())};
    if (kind == Piece::Kind::kByte) {
      if (const auto byte = byte_of_piece(text); byte && definition.falls_back_to_bytes) byte_tokens_[*byte] = id;
    } else if (kind == Piece::Kind::kNormal || (first_size == text.size() && piece_table_[piece_slot(text)] == kFree)) {
      // A character is looked up whatever its kind, since it may have no other spelling.
      piece_table_[piece_slot(text)] = id;
    }
  }
  for (int32_t index = 0; index < std::ssize(definition.merges); ++index) {
    const Merge& merge = definition.merges[index];
    // Or literal text could grow into a special token.
    if (definition.pieces[merge.result].kind == Piece::Kind::kSpecial) continue;
    merge_table_[merge_slot(merge.left, merge.right)] = index;
    seams_.set(seam(merge.left, merge.right));
  }
}

size_t BytePairEncoder::piece_slot(std::string_view text) const {
  for (size_t probe = std::hash<std::string_view>()(text);; ++probe) {
    const size_t slot = probe & (piece_table_.size() - 1);
    if (piece_table_[slot] == kFree || definition_.pieces[piece_table_[slot]].text == text) return slot;
  }
}

size_t BytePairEncoder::merge_slot(Token left, Token right) const {
  const uint64_t key = static_cast<uint64_t>(left) << 24U ^ static_cast<uint64_t>(right);
  for (size_t probe = key * 0x9E3779B97F4A7C15U >> 36U;; ++probe) {
    const size_t slot = probe & (merge_table_.size() - 1);
    if (merge_table_[slot] == kFree) return slot;
    const Merge& merge = definition_.merges[merge_table_[slot]];
    if (merge.left == left && merge.right == right) return slot;
  }
}

const Merge* BytePairEncoder::find_merge(Token left, Token right) const {
  const int32_t index = merge_table_[merge_slot(left, right)];
  return index == kFree ? nullptr : &definition_.merges[index];
}

void BytePairEncoder::merge_and_flush(Scratch& scratch, std::vector<Token>& tokens) const {
  auto& symbols = scratch.symbols_;
  auto& queue = scratch.queue_;
  const auto count = static_cast<uint32_t>(symbols.size());
  const auto queue_key = [&](uint32_t at) { return static_cast<uint64_t>(symbols[at].merge->rank) << 32U | at; };
  const auto consider = [&](uint32_t at) {
    Scratch::Symbol& symbol = symbols[at];
    symbol.merge = symbol.next < count ? find_merge(symbol.token, symbols[symbol.next].token) : nullptr;
    if (symbol.merge == nullptr) return;
    queue.push_back(queue_key(at));
    std::ranges::push_heap(queue, std::greater());
  };

  for (uint32_t at = 0; at < count; ++at) consider(at);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const uint64_t key = queue.back();
    queue.pop_back();
    const auto at = static_cast<uint32_t>(key);
    Scratch::Symbol& symbol = symbols[at];
    // Pairs that an earlier merge broke up are still in the queue.
    if (symbol.merge == nullptr || queue_key(at) != key) continue;
    symbol.token = symbol.merge->result;
    symbols[symbol.next].merge = nullptr;
    symbol.next = symbols[symbol.next].next;
    if (symbol.next < count) symbols[symbol.next].previous = at;
    consider(at);
    if (symbol.previous != kNowhere) consider(symbol.previous);
  }
  for (uint32_t at = 0; at < count; at = symbols[at].next) tokens.push_back(symbols[at].token);
  symbols.clear();
}

void BytePairEncoder::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  if (definition_.prefers_whole_words) {
    if (const Token whole = piece_table_[piece_slot(word)]; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
  }
  auto& symbols = scratch.symbols_;
  const auto add = [&](Token token) {
    if (!symbols.empty() && !seams_[seam(symbols.back().token, token)]) merge_and_flush(scratch, tokens);
    const auto at = static_cast<uint32_t>(symbols.size());
    symbols.push_back({token, at == 0 ? kNowhere : at - 1, at + 1, nullptr});
  };
  const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };

  while (!word.empty()) {
    const std::string_view character = word.substr(0, first_character(word).size);
    word.remove_prefix(character.size());
    if (const Token token = piece_table_[piece_slot(character)]; token != kNoToken) {
      add(token);
    } else if (std::ranges::all_of(character, [&](char byte) { return byte_token(byte) != kNoToken; })) {
      for (const char byte : character) add(byte_token(byte));
    } else if (definition_.unknown != kNoToken) {
      const bool fused = definition_.fuses_unknown && !symbols.empty() && symbols.back().token == definition_.unknown;
      if (!fused) add(definition_.unknown);
    }
  }
  merge_and_flush(scratch, tokens);
}

}  // namespace treadle::runtime
