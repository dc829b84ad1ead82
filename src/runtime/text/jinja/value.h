// The values that a template computes with. They behave as Python's do in Jinja's immutable sandbox.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/text/jinja/text.h"

namespace treadle::jinja {

class Object;
class Value;
struct Call;
struct Entry;
using Items = std::vector<Value>;
using Entries = std::vector<Entry>;

// What a missing name, key or attribute gives. It prints as nothing and iterates as empty, and most else fails.
struct Undefined {
  Text name;
  const char* owner = nullptr;  // the type that lacked it; null for a variable
};

struct None {};

// Python's sequences. All are held as lists, but they differ in how they print, compare and test.
enum class Sequence : uint8_t { kList, kTuple, kGenerator, kKeys, kValues, kItems };

// Immutable, and cheap to copy.
class Value {
 public:
  enum class Kind : uint8_t { kUndefined, kNone, kBool, kInt, kFloat, kText, kSequence, kDict, kObject };

  Value();
  Value(Undefined undefined);
  Value(None none);
  Value(Text text);
  Value(double number);
  Value(std::shared_ptr<Object> object);
  template <std::integral Integer>
  Value(Integer number) : Value(static_cast<int64_t>(number), std::same_as<Integer, bool>) {}

  static Value sequence(Items items, Sequence type = Sequence::kList);
  // The keys must differ from each other.
  static Value dict(Entries entries);
  // Text that `safe` or `escape` has passed. Adding plain text to it escapes that text as HTML.
  static Value markup(Text text);

  // Out of line, which spares every file the variant's machinery.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is_undefined() const { return kind() == Kind::kUndefined; }
  bool is_none() const { return kind() == Kind::kNone; }
  bool is_integer() const { return kind() == Kind::kBool || kind() == Kind::kInt; }
  bool is_number() const { return is_integer() || kind() == Kind::kFloat; }
  bool is_text() const { return kind() == Kind::kText; }
  bool is_markup() const;
  bool is_sequence() const { return kind() == Kind::kSequence; }
  bool is_sequence(Sequence type) const;
  bool is_dict() const { return kind() == Kind::kDict; }
  bool is_object() const { return kind() == Kind::kObject; }

  bool truthy() const;
  // Python's name for the type.
  const char* type_name() const;

  // Each throws if the value is of another type.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::span<const Value> items() const;
  Sequence sequence_type() const;
  std::span<const Entry> entries() const;
  Object& object() const;

  void require_defined() const;
  // Throws that `expected`, such as "a string", was needed in this value's place.
  [[noreturn]] void refuse(std::string_view expected) const;

  // How many containers deep it is. That is limited, so whatever walks a value may recurse.
  int depth() const;
  // Counts the memory of a value that was just computed.
  void charge(Budget& budget) const;

 private:
  struct String {
    Text text;
    bool markup;
  };
  struct List;
  struct Dict;
  Value(int64_t number, bool is_bool);
  const List& list() const;

  std::variant<Undefined, None, bool, int64_t, double, String, std::shared_ptr<List>, std::shared_ptr<Dict>,
               std::shared_ptr<Object>>
      data_;
};

struct Entry {
  Value key;
  Value value;
};

// A value with behaviour of its own: a function, a namespace, a loop.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  virtual const char* type_name() const = 0;
  virtual int depth() const { return 0; }
  virtual bool callable() const { return false; }
  virtual Value call(const Call& call);
  // `self` holds this object.
  virtual Value attribute(const Value& self, const Text& name, Budget& budget) const;
};

void push(Items& items, Value item);
Value make_tuple(Value first, Value second);

}  // namespace treadle::jinja
