// Rewrites that go character by character. All but the first need valid UTF-8, and all return it.
#pragma once

#include <string_view>

#include "runtime/text/marked_text.h"

namespace treadle::runtime {

MarkedText replace_invalid_bytes(const MarkedText& input);

struct NormalForm {
  bool composed = false;    // NFC and NFKC
  bool compatible = false;  // NFKC and NFKD
};
MarkedText to_normal_form(const MarkedText& input, NormalForm form);

MarkedText to_lowercase(const MarkedText& input);

// `rules` is the `precompiled_charsmap` of a SentencePiece model. Throws if it is damaged.
MarkedText apply_character_map(const MarkedText& input, std::string_view rules);

}  // namespace treadle::runtime
