// Jinja's global functions, and the two that transformers adds.
#include <array>
#include <ctime>
#include <utility>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"
#include "support/platform.h"

namespace treadle::jinja {
namespace {

Value range(const Value& /*self*/, const Call& call) {
  constexpr size_t kMaxRange = 100'000;  // that of Jinja's sandbox
  const bool has_start = call.positional.size() > 1;
  const int64_t stop = call.required(has_start ? 1 : 0, "stop").integer();
  const int64_t step = call.integer_or(2, "step", 1);
  if (step == 0) fail("range's step cannot be zero");
  Items numbers;
  for (int64_t i = has_start ? call.positional[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kMaxRange) fail("a range passed the limit of ", kMaxRange, " numbers");
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(std::move(numbers));
}

Value dict(const Value& /*self*/, const Call& call) { return Value::dict(dict_from_arguments(call)); }

Value raise_exception(const Value& /*self*/, const Call& call) {
  constexpr size_t kMaxCharacters = 2000;
  const Text message = to_text(call.required(0, "message"), call.budget);
  fail(message.view().substr(0, offset_of_character(message.view(), kMaxCharacters)));
}

Value strftime_now(const Value& /*self*/, const Call& call) {
  const Text& format = call.required(0, "format").text();
  const std::tm local = platform::local_time(std::time(nullptr));
  std::array<char, 1024> buffer{};
  call.budget.decode(buffer.size() + format.size());
  const size_t size = std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local);
  Text text;
  text.append({buffer.data(), size}, format.request_spans().empty() ? Origin::kTemplate : Origin::kRequest);
  return text;
}

// Gives nothing the first time that it is called, and its separator after that.
class Joiner final : public Object {
 public:
  explicit Joiner(Text separator) : separator_(std::move(separator)) {}

  const char* type_name() const override { return "joiner"; }
  bool callable() const override { return true; }
  Value call(const Call& /*call*/) override { return std::exchange(used_, true) ? separator_ : Text(); }

 private:
  Text separator_;
  bool used_ = false;
};

Value joiner(const Value& /*self*/, const Call& call) {
  return {std::make_shared<Joiner>(call.text_or(0, "sep", ", "))};
}

}  // namespace

Entries dict_from_arguments(const Call& call) {
  Entries entries;
  if (!call.positional.empty()) {
    const Value& source = call.positional[0];
    const Value pairs = iterate(source.is_dict() ? Value::sequence(pairs_of(source)) : source, call.budget);
    for (const Value& pair : pairs.items()) {
      if (pair.items().size() != 2) fail("a dict is made from pairs, but got ", pair.items().size(), " items");
      set_entry(entries, pair.items()[0], pair.items()[1], call.budget);
    }
  }
  for (const auto& [key, value] : call.named) set_entry(entries, key, value, call.budget);
  return entries;
}

Builtin find_global(std::string_view name) {
  static const BuiltinTable kGlobals = {
      {"range", range},
      {"dict", dict},
      {"joiner", joiner},
      {"raise_exception", raise_exception},
      {"strftime_now", strftime_now},
  };
  return kGlobals.find(name);
}

}  // namespace treadle::jinja
