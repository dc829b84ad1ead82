// The two objects that change while a template runs. Only they can form a cycle, so their owner empties them when done.
#pragma once

#include <functional>

#include "runtime/text/jinja/call.h"

namespace treadle::jinja {

class Namespace final : public Object {
 public:
  const char* type_name() const override { return "namespace"; }
  Value attribute(const Value& self, const Text& name, Budget& budget) const override;

  void set(const Value& name, Value value, Budget& budget);
  void clear() { entries_.clear(); }

 private:
  Entries entries_;
  Lease lease_;
};

// The variable `loop`.
class Loop final : public Object {
 public:
  using Recurse = std::function<Value(const Value& items)>;
  // `recurse` is empty unless the loop is recursive.
  Loop(Value items, int level, Recurse recurse);

  const char* type_name() const override { return "loop"; }
  bool callable() const override { return true; }
  Value call(const Call& call) override;
  Value attribute(const Value& self, const Text& name, Budget& budget) const override;

  void move_to(size_t index) { index_ = index; }
  void clear();

 private:
  static Value cycle(const Value& self, const Call& call);
  static Value changed(const Value& self, const Call& call);

  Value items_;
  int level_;
  Recurse recurse_;
  size_t index_ = 0;
  Value last_seen_;
};

}  // namespace treadle::jinja
