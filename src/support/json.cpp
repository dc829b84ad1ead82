#include "support/json.h"

#include <nlohmann/json.hpp>

#include "support/error.h"

namespace treadle {
namespace {

constexpr int kMaxDepth = 256;

// Copying and printing recurse, so depth is limited before a value exists.
void check_depth(std::string_view text, std::string_view source) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxDepth) fail(source, ": JSON is nested deeper than ", kMaxDepth);
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  check_depth(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(source, ": not valid JSON: ", message.substr(message.find("] ") + 2, 200));
  }
}

Json read_json(const Path& path) { return parse_json(read_text(path), path.native()); }

}  // namespace treadle
