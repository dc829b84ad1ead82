#include "runtime/text/jinja/objects.h"

#include "runtime/text/jinja/compare.h"
#include "support/error.h"

namespace treadle::jinja {

Value Namespace::attribute(const Value& /*self*/, const Text& name, Budget& budget) const {
  const Value* found = find_entry(entries_, name.view(), budget);
  return found ? *found : Undefined{name, type_name()};
}

void Namespace::set(const Value& name, Value value, Budget& budget) {
  set_entry(entries_, name, std::move(value), budget);
  lease_.grow_to(sizeof(Namespace) + entries_.capacity() * sizeof(Entry), budget);
}

Loop::Loop(Value items, int level, Recurse recurse)
    : items_(std::move(items)), level_(level), recurse_(std::move(recurse)) {}

void Loop::clear() {
  items_ = None{};
  last_seen_ = None{};
  recurse_ = nullptr;
}

Value Loop::call(const Call& call) {
  if (!recurse_) fail("only a loop marked 'recursive' can be called, and only while it runs");
  return recurse_(call.required(0, "iterable"));
}

Value Loop::attribute(const Value& self, const Text& name, Budget& /*budget*/) const {
  if (items_.is_none()) fail("'loop' is used after its loop has ended");
  const std::string_view word = name.view();
  const auto items = items_.items();
  const size_t left = items.size() - index_;
  if (word == "index0") return index_;
  if (word == "index") return index_ + 1;
  if (word == "first") return index_ == 0;
  if (word == "last") return left == 1;
  if (word == "length") return items.size();
  if (word == "revindex0") return left - 1;
  if (word == "revindex") return left;
  if (word == "previtem" && index_ > 0) return items[index_ - 1];
  if (word == "nextitem" && left > 1) return items[index_ + 1];
  if (word == "depth0") return level_;
  if (word == "depth") return level_ + 1;
  if (word == "cycle") return bind_builtin(cycle, self);
  if (word == "changed") return bind_builtin(changed, self);
  return Undefined{name, type_name()};
}

Value Loop::cycle(const Value& self, const Call& call) {
  if (call.positional.empty()) fail("loop.cycle needs at least one value");
  return call.positional[static_cast<const Loop&>(self.object()).index_ % call.positional.size()];
}

Value Loop::changed(const Value& self, const Call& call) {
  auto& loop = static_cast<Loop&>(self.object());
  if (loop.items_.is_none()) fail("'loop' is used after its loop has ended");
  Value seen = Value::sequence(call.positional);
  if (equal(seen, loop.last_seen_, call.budget)) return false;
  loop.last_seen_ = std::move(seen);
  return true;
}

}  // namespace treadle::jinja
