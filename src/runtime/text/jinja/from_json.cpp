#include "runtime/text/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace treadle::jinja {
namespace {

Value convert(const Json& json, int& depth) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::kRequest);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
    return json.get<double>();
  if (json.is_number()) return json.get<int64_t>();
  if (!json.is_structured()) return None{};

  const Nesting nesting(depth, kMaxValueDepth, "the request's lists and objects");
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) push(items, convert(item, depth));
    return Value::sequence(std::move(items));
  }
  Entries entries;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    entries.push_back({Text(key, Origin::kRequest), convert(item, depth)});
  }
  return Value::dict(std::move(entries));
}

}  // namespace

Value from_json(const Json& json) {
  int depth = 0;
  return convert(json, depth);
}

}  // namespace treadle::jinja
