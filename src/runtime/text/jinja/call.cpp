#include "runtime/text/jinja/call.h"

#include <algorithm>

#include "support/error.h"

namespace treadle::jinja {
namespace {

class BoundBuiltin final : public Object {
 public:
  BoundBuiltin(Builtin builtin, Value self) : builtin_(builtin), self_(std::move(self)) {}

  const char* type_name() const override { return "function"; }
  int depth() const override { return self_.depth() + 1; }
  bool callable() const override { return true; }
  Value call(const Call& call) override { return builtin_(self_, call); }

 private:
  Builtin builtin_;
  Value self_;
};

}  // namespace

const Value* Call::find(size_t position, std::string_view name) const {
  return position < positional.size() ? &positional[position] : find_named(name);
}

const Value* Call::find_named(std::string_view name) const {
  budget.step(named.size() / 4);
  for (const auto& [key, value] : named) {
    if (key.text().view() == name) return &value;
  }
  return nullptr;
}

const Value& Call::required(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) fail("the argument '", name, "' is missing");
  return *value;
}

Value Call::value_or(size_t position, std::string_view name, const Value& fallback) const {
  const Value* value = find(position, name);
  return value ? *value : fallback;
}

const Value* Call::optional(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value && !value->is_none() ? value : nullptr;
}

int64_t Call::integer_or(size_t position, std::string_view name, int64_t fallback) const {
  const Value* value = optional(position, name);
  return value ? value->integer() : fallback;
}

Text Call::text_or(size_t position, std::string_view name, std::string_view fallback) const {
  const Value* value = optional(position, name);
  return value ? value->text() : Text(fallback);
}

bool Call::flag(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value && value->truthy();
}

Call Call::without_first(size_t count) const {
  budget.step(positional.size() + named.size());
  const auto skipped = static_cast<ptrdiff_t>(std::min(count, positional.size()));
  return {budget, Items(positional.begin() + skipped, positional.end()), named};
}

BuiltinTable::BuiltinTable(std::initializer_list<Row> rows) : rows_(rows) { std::ranges::sort(rows_, {}, &Row::first); }

Builtin BuiltinTable::find(std::string_view name) const {
  const auto row = std::ranges::lower_bound(rows_, name, {}, &Row::first);
  return row != rows_.end() && row->first == name ? row->second : nullptr;
}

Value bind_builtin(Builtin builtin, Value self) { return {std::make_shared<BoundBuiltin>(builtin, std::move(self))}; }

}  // namespace treadle::jinja
