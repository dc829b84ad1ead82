// Jinja as transformers runs it for chat templates: the immutable sandbox with trim_blocks, lstrip_blocks and loop
// controls, plus `generation`, `raise_exception`, `strftime_now` and its own `tojson`. budget.h states the limits.
//
// Where it differs: integers have 64 bits; filters that are lazy in Python run at once; changing case ignores context
// and most one-to-many mappings; and `block`, `autoescape`, `cycler`, `lipsum` and the filters for HTML and URLs,
// `pprint`, `random`, `slice` and `wordwrap` are absent.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

struct Statement;

// Immutable, cheap to copy, and safe to share among threads. Every error begins with `name` and a line number.
class Template {
 public:
  Template(std::string_view source, std::string name);

  // `variables` is a dict. The result knows which of its bytes came from text that was marked as the request's.
  Text render(const Value& variables) const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace treadle::jinja
