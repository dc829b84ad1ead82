#include "runtime/text/jinja/builtins.h"

#include "support/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kStepsPerBuiltin = 2;

Value apply_builtin(Builtin builtin, const char* kind, std::string_view name, const Value& value, const Call& call) {
  if (builtin == nullptr) fail("the ", kind, " '", name.substr(0, kMaxNameBytes), "' is not supported");
  call.budget.step(kStepsPerBuiltin);
  Value result = builtin(value, call);
  result.charge(call.budget);
  return result;
}

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_scalar_filter(name);
  return filter ? filter : find_sequence_filter(name);
}

Value apply_filter(std::string_view name, const Value& value, const Call& call) {
  return apply_builtin(find_filter(name), "filter", name, value, call);
}

bool apply_test(std::string_view name, const Value& value, const Call& call) {
  return apply_builtin(find_test(name), "test", name, value, call).truthy();
}

}  // namespace treadle::jinja
