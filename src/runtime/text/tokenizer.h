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

// The name of the tokenizer's file in a package.
inline constexpr const char* kTokenizerFile = "tokenizer.bin";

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

struct TokenizerDefinition;

// Immutable, cheap to copy, and safe to share among threads.
class Tokenizer {
 public:
  // Throws if the definition contradicts itself, or one of its patterns does not compile.
  explicit Tokenizer(TokenizerDefinition definition);

  // Reads and writes the one file that a package holds.
  static Tokenizer load(const Path& file);
  void save(const Path& file) const;

  int size() const;
  // Bytes that are not UTF-8 are read as U+FFFD.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;
  // Skips special tokens and ids past size(). Bytes that are not UTF-8 become U+FFFD.
  std::string decode(std::span<const Token> tokens) const;
  // What `token` adds to a text, perhaps a part of a character. Empty for the tokens that decode() skips.
  std::string bytes(Token token, bool starts_text = false) const;
  // Tokens that the tokenizer's own files name as ending a text or a turn.
  std::vector<Token> end_tokens() const;
  // Some tokenizers name one and yet do not put it before a text: `add_special` knows which.
  std::optional<Token> start_token() const;
  const ChatSettings& chat() const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace treadle::runtime
