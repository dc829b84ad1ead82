// The arguments of a call, and the tables that built-in filters, tests and methods are listed in.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

// A parameter is asked for by both position and name, since the caller may have used either.
struct Call {
  Budget& budget;
  Items positional;
  Entries named;

  const Value* find(size_t position, std::string_view name) const;
  const Value* find_named(std::string_view name) const;
  const Value& required(size_t position, std::string_view name) const;
  Value value_or(size_t position, std::string_view name, const Value& fallback) const;

  // These take None as not given.
  const Value* optional(size_t position, std::string_view name) const;
  int64_t integer_or(size_t position, std::string_view name, int64_t fallback) const;
  Text text_or(size_t position, std::string_view name, std::string_view fallback) const;
  bool flag(size_t position, std::string_view name) const;

  // The same call without its first `count` positional arguments.
  Call without_first(size_t count) const;
};

// `self` is what stands before the `|`, `is` or `.`.
using Builtin = Value (*)(const Value& self, const Call& call);

class BuiltinTable {
 public:
  using Row = std::pair<std::string_view, Builtin>;
  BuiltinTable(std::initializer_list<Row> rows);
  // Null if there is none.
  Builtin find(std::string_view name) const;

 private:
  std::vector<Row> rows_;
};

// A function that passes `self` to `builtin`.
Value bind_builtin(Builtin builtin, Value self);

}  // namespace treadle::jinja
