#include "runtime/text/json/document.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "runtime/text/json/pattern.h"
#include "runtime/text/json/pattern_syntax.h"

namespace treadle::runtime {
namespace {

constexpr size_t kMaxValues = 50'000;
constexpr int kMaxNesting = 128;
constexpr int kMaxChain = 64;
constexpr size_t kMaxPatternBytes = 4096;

constexpr auto kCounts = std::to_array<std::string_view>({"minLength", "maxLength", "minItems", "maxItems"});
constexpr auto kBounds =
    std::to_array<std::string_view>({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"});
constexpr auto kOtherDemands =
    std::to_array<std::string_view>({"type", "enum", "const", "multipleOf", "pattern", "format", "items", "prefixItems",
                                     "properties", "required", "additionalProperties"});
// Any name that no list holds is an annotation, as the specification says.
constexpr auto kNotEnforced = std::to_array<std::string_view>(
    {"not", "if", "contains", "uniqueItems", "additionalItems", "unevaluatedItems", "patternProperties",
     "propertyNames", "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas",
     "unevaluatedProperties", "$dynamicRef", "$recursiveRef"});

bool among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool is_demand(std::string_view name) {
  return among(kCounts, name) || among(kBounds, name) || among(kOtherDemands, name);
}

// Forms that generators write, and that demand nothing.
bool is_idle(std::string_view name, const Json& value) {
  if (name == "uniqueItems") return value == false;
  if (name == "minProperties") return value == 0;
  return name == "propertyNames" && value == Json::object({{"type", "string"}});
}

void measure(const Json& value, int depth, size_t& values) {
  if (depth > kMaxNesting) fail("the schema nests deeper than ", kMaxNesting, " levels, which is the limit");
  if (++values > kMaxValues) fail("the schema has more than ", kMaxValues, " JSON values, which is the limit");
  if (!value.is_structured()) return;
  for (const Json& child : value) measure(child, depth + 1, values);
}

std::optional<std::string> path_to(const Json& value, const Json& from) {
  if (&value == &from) return "";
  if (!from.is_structured()) return {};
  for (const auto& [key, child] : from.items()) {
    if (const auto rest = path_to(value, child)) return cat('/', key, *rest);
  }
  return {};
}

std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size())
      i = std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr - text.data() - 1;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

unsigned types_named(const Json& names) {
  constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, unsigned>>({{"null", kNullType},
                                                            {"boolean", kBooleanType},
                                                            {"integer", kIntegerType},
                                                            {"number", kIntegerType | kFractionType},
                                                            {"string", kStringType},
                                                            {"array", kArrayType},
                                                            {"object", kObjectType}});
  if (names.is_object()) return 0;
  unsigned types = 0;
  for (const Json& name : names) {
    if (!name.is_string()) return 0;
    const auto* found =
        std::ranges::find(kTypes, name.get_ref<const std::string&>(), [](const auto& type) { return type.first; });
    if (found == kTypes.end()) return 0;
    types |= found->second;
  }
  return types;
}

unsigned type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  return types_named(value.type_name());
}

const Json* keyword(const Json& schema, std::string_view name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : &*found;
}

SchemaDocument::SchemaDocument(const Json& root) : root_(root), unchecked_{&root} {
  size_t values = 0;
  measure(root, 1, values);
  while (!unchecked_.empty()) {
    const Json* schema = unchecked_.back();
    unchecked_.pop_back();
    check(*schema, 1);
  }
  if (inner_id_ != nullptr && !targets_.empty())
    refuse(*inner_id_, "an inner $id is not supported beside $ref; remove it");
}

bool SchemaDocument::has_demands(const Json& schema) {
  if (schema.is_boolean()) return schema == false;
  return std::ranges::any_of(schema.get_ref<const Json::object_t&>(),
                             [](const auto& entry) { return is_demand(entry.first); });
}

void SchemaDocument::refuse(const Json& value, std::string_view cause) const {
  fail("the schema at #", path_to(value, root_).value_or(""), ": ", cause);
}

const Json& SchemaDocument::resolve(const Json& reference) {
  if (!reference.is_string()) refuse(reference, "$ref must be a string");
  const auto& text = reference.get_ref<const std::string&>();
  const Json*& target = targets_[text];
  if (target != nullptr) return *target;
  if (text != "#" && !text.starts_with("#/"))
    refuse(reference, "$ref must point into this schema, as #/$defs/Name does");
  try {
    target = &root_.at(Json::json_pointer(percent_decoded(std::string_view(text).substr(1))));
  } catch (const Json::exception&) {
    refuse(reference, cat("$ref names ", text, ", which is not there"));
  }
  effort.spend(targets_.size() / 8);  // a lookup is linear
  return *target;
}

// `depth` counts the schemas that led here for the same value.
int SchemaDocument::check(const Json& schema, int depth) {
  if (schema.is_boolean()) return 1;
  if (!schema.is_object()) refuse(schema, cat("a schema must be an object or a boolean, not ", schema.type_name()));
  const auto [entry, added] = heights_.emplace(&schema, 0);
  if (!added && entry->second == 0) refuse(schema, "$ref leads back here with no array or object in between");
  if (depth + entry->second > kMaxChain)
    refuse(schema, cat("$ref and combinations chain more than ", kMaxChain, " deep"));
  if (!added) return entry->second;

  int height = 0;
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    if (name == "$ref") {
      height = std::max(height, check(resolve(value), depth + 1));
    } else if (name == "allOf" || name == "anyOf" || name == "oneOf") {
      if (!value.is_array() || value.empty()) refuse(value, cat(name, " must be an array of one schema or more"));
      for (const Json& branch : value) height = std::max(height, check(branch, depth + 1));
    } else if (is_demand(name)) {
      check_demand(name, value);
    } else if (among(kNotEnforced, name) && !is_idle(name, value)) {
      refuse(value, cat("the keyword ", name, " cannot be enforced; remove it"));
    } else if (name == "$id" && &schema != &root_) {
      inner_id_ = &value;
    }
  }
  return entry->second = height + 1;
}

void SchemaDocument::check_demand(std::string_view name, const Json& value) {
  const auto require = [&](bool valid, std::string_view form) {
    if (!valid) refuse(value, cat(name, " must be ", form));
  };
  if (among(kCounts, name)) {
    require(type_of(value) == kIntegerType && value >= 0, "a whole number, 0 or more");
  } else if (among(kBounds, name)) {
    require(value.is_number() && std::isfinite(value.get<double>()), "a number");
  } else if (name == "multipleOf") {
    require(type_of(value) == kIntegerType && value >= 1 && value <= INT32_MAX,
            "a whole number from 1 to 2^31-1 to be enforced");
  } else if (name == "type") {
    require(types_named(value) != 0, "null, boolean, integer, number, string, array or object, or an array of those");
  } else if (name == "enum") {
    require(value.is_array(), "an array");
  } else if (name == "required") {
    require(value.is_array() && std::ranges::all_of(value, &Json::is_string), "an array of strings");
  } else if (name == "format") {
    require(value.is_string(), "a string");
    effort.spend(100);
    if (!format_expression(value.get_ref<const std::string&>())) {
      refuse(value, cat("the format ", value.get_ref<const std::string&>(), " cannot be enforced; remove it"));
    }
  } else if (name == "pattern") {
    require(value.is_string() && value.get_ref<const std::string&>().size() <= kMaxPatternBytes,
            cat("a string of at most ", kMaxPatternBytes, " bytes"));
    effort.spend(value.get_ref<const std::string&>().size() * 8);
    try {
      parse_pattern(value.get_ref<const std::string&>());
    } catch (const Error& error) {
      refuse(value, cat("the pattern cannot be enforced: ", error.what()));
    }
  } else if (name == "items" || name == "additionalProperties") {
    require(!value.is_array(), name == "items" ? "one schema; a tuple's are prefixItems" : "one schema");
    unchecked_.push_back(&value);
  } else if (name == "properties" || name == "prefixItems") {
    require(name == "properties" ? value.is_object() : value.is_array(),
            name == "properties" ? "an object" : "an array");
    for (const Json& child : value) unchecked_.push_back(&child);
  }
}

}  // namespace treadle::runtime
