#include "runtime/text/jinja/value.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace treadle::jinja {
namespace {

int depth_around(int inner) {
  if (inner >= kMaxValueDepth) Nesting::refuse(kMaxValueDepth, "lists and dicts");
  return inner + 1;
}

}  // namespace

struct Value::List {
  Items items;
  Sequence type = Sequence::kList;
  int depth = 1;
  Lease lease;
};

struct Value::Dict {
  Entries entries;
  int depth = 1;
  Lease lease;
};

Value::Value() = default;
Value::Value(Undefined undefined) : data_(std::move(undefined)) {}
Value::Value(None none) : data_(none) {}
Value::Value(Text text) : data_(String{std::move(text), false}) {}
Value::Value(double number) : data_(number) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}
Value::Value(int64_t number, bool is_bool) : data_(number) {
  if (is_bool) data_ = number != 0;
}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(Value&& other) noexcept = default;
// Copies first, as `other` may be an item of this value.
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value::~Value() = default;

Value Value::sequence(Items items, Sequence type) {
  check_item_count(items.size());
  auto list = std::make_shared<List>();
  for (const Value& item : items) list->depth = std::max(list->depth, depth_around(item.depth()));
  list->items = std::move(items);
  list->type = type;
  Value value;
  value.data_ = std::move(list);
  return value;
}

Value Value::dict(Entries entries) {
  auto dict = std::make_shared<Dict>();
  for (const auto& [key, item] : entries) {
    dict->depth = std::max(dict->depth, depth_around(std::max(key.depth(), item.depth())));
  }
  dict->entries = std::move(entries);
  Value value;
  value.data_ = std::move(dict);
  return value;
}

Value Value::markup(Text text) {
  Value value;
  value.data_ = String{std::move(text), true};
  return value;
}

bool Value::is_markup() const { return is_text() && std::get<String>(data_).markup; }
bool Value::is_sequence(Sequence type) const { return is_sequence() && list().type == type; }

bool Value::truthy() const {
  switch (kind()) {
    case Kind::kUndefined:
    case Kind::kNone: return false;
    case Kind::kBool:
    case Kind::kInt: return integer() != 0;
    case Kind::kFloat: return number() != 0;
    case Kind::kText: return !text().empty();
    case Kind::kSequence: return !items().empty() || is_sequence(Sequence::kGenerator);
    case Kind::kDict: return !entries().empty();
    case Kind::kObject: break;
  }
  return true;
}

const char* Value::type_name() const {
  static constexpr std::array kKinds = {"undefined", "NoneType", "bool", "int", "float", "str", "", "dict"};
  static constexpr std::array kSequences = {"list", "tuple", "generator", "dict_keys", "dict_values", "dict_items"};
  if (is_object()) return object().type_name();
  return is_sequence() ? kSequences[static_cast<size_t>(list().type)] : kKinds[data_.index()];
}

int64_t Value::integer() const {
  if (!is_integer()) refuse("an integer");
  return kind() == Kind::kBool ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_integer() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const Text& Value::text() const {
  if (!is_text()) refuse("a string");
  return std::get<String>(data_).text;
}

const Value::List& Value::list() const {
  if (!is_sequence()) refuse("a list");
  return *std::get<std::shared_ptr<List>>(data_);
}

std::span<const Value> Value::items() const { return list().items; }
Sequence Value::sequence_type() const { return list().type; }

std::span<const Entry> Value::entries() const {
  if (!is_dict()) refuse("a dict");
  return std::get<std::shared_ptr<Dict>>(data_)->entries;
}

Object& Value::object() const {
  if (!is_object()) refuse("a function or namespace");
  return *std::get<std::shared_ptr<Object>>(data_);
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  const auto& [name, owner] = std::get<Undefined>(data_);
  if (name.empty()) fail("the value is undefined");
  if (owner == nullptr) fail("'", name.view().substr(0, kMaxNameBytes), "' is undefined");
  fail("the ", owner, " has no '", name.view().substr(0, kMaxNameBytes), "'");
}

void Value::refuse(std::string_view expected) const {
  require_defined();
  fail("expected ", expected, ", but got ", type_name());
}

int Value::depth() const {
  if (is_sequence()) return list().depth;
  if (is_dict()) return std::get<std::shared_ptr<Dict>>(data_)->depth;
  return is_object() ? object().depth() : 0;
}

void Value::charge(Budget& budget) const {
  // A container with another owner is an input, or was charged when it was made.
  const auto is_new = [](const auto* node) { return node && node->use_count() == 1 && !(*node)->lease.taken(); };
  if (is_text()) {
    text().charge(budget);
  } else if (const auto* list = std::get_if<std::shared_ptr<List>>(&data_); is_new(list)) {
    (*list)->lease.grow_to(sizeof(List) + items().size_bytes(), budget);
    for (const Value& item : items()) item.charge(budget);
  } else if (const auto* dict = std::get_if<std::shared_ptr<Dict>>(&data_); is_new(dict)) {
    (*dict)->lease.grow_to(sizeof(Dict) + entries().size_bytes(), budget);
  }
}

Value Object::call(const Call& /*call*/) { fail("a ", type_name(), " cannot be called"); }

Value Object::attribute(const Value& /*self*/, const Text& name, Budget& /*budget*/) const {
  return Undefined{name, type_name()};
}

void push(Items& items, Value item) {
  check_item_count(items.size() + 1);
  items.push_back(std::move(item));
}

Value make_tuple(Value first, Value second) {
  return Value::sequence({std::move(first), std::move(second)}, Sequence::kTuple);
}

}  // namespace treadle::jinja
