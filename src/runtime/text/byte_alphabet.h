// The two ways in which vocabularies spell raw bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace treadle::runtime {

// Byte-level vocabularies give each byte a printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);
// Empty if `text` has a character that stands for no byte.
std::optional<std::string> unspell_bytes(std::string_view text);

// SentencePiece vocabularies have pieces such as "<0x0A>". Empty for any other piece.
std::optional<uint8_t> byte_of_piece(std::string_view piece);

}  // namespace treadle::runtime
