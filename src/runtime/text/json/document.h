// A schema's JSON, checked once so that later steps can trust each keyword's form.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/json/effort.h"
#include "support/json.h"

namespace treadle::runtime {

// JSON Schema's types as bits. Its "number" is two of them.
enum JsonTypes : unsigned {
  kNullType = 1,
  kBooleanType = 2,
  kIntegerType = 4,
  kFractionType = 8,
  kStringType = 16,
  kArrayType = 32,
  kObjectType = 64,
  kAnyType = 127,
};

// Of the value of a "type" keyword. 0 if it is malformed.
unsigned types_named(const Json& names);
unsigned type_of(const Json& value);
// Null if `schema` lacks it.
const Json* keyword(const Json& schema, std::string_view name);

class SchemaDocument {
 public:
  // Throws unless all that `root` reaches is well formed and can be enforced. `root` outlives it.
  explicit SchemaDocument(const Json& root);

  // What the value of a "$ref" names.
  const Json& target(const Json& reference) const { return *targets_.at(reference.get_ref<const std::string&>()); }
  // Whether it demands anything itself, apart from the schemas that it refers to or combines.
  static bool has_demands(const Json& schema);
  // Throws, saying where in the document `value` is.
  [[noreturn]] void refuse(const Json& value, std::string_view cause) const;

  Effort effort;

 private:
  int check(const Json& schema, int depth);
  void check_demand(std::string_view name, const Json& value);
  const Json& resolve(const Json& reference);

  const Json& root_;
  std::map<std::string, const Json*> targets_;
  std::map<const Json*, int> heights_;  // the longest chain of $ref and combinations from there; 0 while it is checked
  std::vector<const Json*> unchecked_;
  const Json* inner_id_ = nullptr;
};

}  // namespace treadle::runtime
