#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer.h"

struct pcre2_real_code_8;

namespace treadle::runtime {

// A pattern in the dialect of tokenizer.json, which is Oniguruma's, run by PCRE2. Safe to share among threads.
class Regex {
 public:
  // Throws if `pattern` does not compile.
  explicit Regex(std::string_view pattern);

  // The pattern that matches just `text`.
  static std::string escape(std::string_view text);

  // Matches from left to right, which do not overlap and may be empty. `text` must be valid UTF-8.
  std::vector<TextSpan> find_all(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace treadle::runtime
