// The tokenizer's file in a package: a signature, a version, and the fields of the definition in order.
// Numbers are little-endian, and a string or a list follows its 32-bit length.
#pragma once

#include <string>
#include <string_view>

#include "runtime/text/tokenizer_definition.h"

namespace treadle::runtime {

std::string serialize_tokenizer(const TokenizerDefinition& definition);
// Throws if `bytes` are damaged or of another version. Ids are checked later, by Tokenizer.
TokenizerDefinition parse_tokenizer(std::string_view bytes);

}  // namespace treadle::runtime
