#include "runtime/text/jinja/template.h"

#include "runtime/text/jinja/parser.h"
#include "runtime/text/jinja/renderer.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

size_t bytes_in(const Value& value) {
  size_t bytes = sizeof(Entry);
  if (value.is_text()) {
    bytes += value.text().size();
  } else if (value.is_sequence()) {
    for (const Value& item : value.items()) bytes += bytes_in(item);
  } else if (value.is_dict()) {
    for (const auto& [key, item] : value.entries()) bytes += bytes_in(key) + bytes_in(item);
  }
  return bytes;
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  int line = 1;
  try {
    body_ = std::make_shared<const Body>(parse(source, line));
  } catch (const Error& error) {
    fail(name_, ", line ", line, ": ", error.what());
  }
}

Text Template::render(const Value& variables) const {
  Budget budget(bytes_in(variables));
  int line = 1;
  try {
    return Renderer(variables, budget, line).render(*body_);
  } catch (const Error& error) {
    fail(name_, ", line ", line, ": ", error.what());
  }
}

}  // namespace treadle::jinja
