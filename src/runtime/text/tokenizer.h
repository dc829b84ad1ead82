#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"

namespace treadle::runtime {

using Token = int32_t;

// A range of bytes in a text.
struct TextSpan {
  size_t begin = 0;
  size_t end = 0;
};

struct EncodeOptions {
  // Adds what the tokenizer puts around a text, such as its start token, unless the text already begins with it.
  bool add_special = false;
  // Sorted, disjoint ranges. A special token's spelling that overlaps one is encoded as ordinary text.
  std::span<const TextSpan> literal;
};

// What a chat template needs from the tokenizer's files.
struct ChatSettings {
  std::string chat_template;  // empty if the model has none
  std::string tool_template;  // used when a request has tools; empty if there is no separate one
  std::vector<std::pair<std::string, std::string>> special_tokens;  // {"bos_token", "<s>"}, ...
};

// Immutable, cheap to copy, and safe to share among threads.
class Tokenizer {
 public:
  // Reads and writes the one file that a package holds.
  static Tokenizer load(const Path& file);
  void save(const Path& file) const;

  int size() const;
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;
  // Skips special tokens and ids past size().
  std::string decode(std::span<const Token> tokens) const;
  // Tokens that the tokenizer's own files name as ending a text or a turn.
  std::vector<Token> end_tokens() const;
  std::optional<Token> start_token() const;
  const ChatSettings& chat() const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace treadle::runtime
