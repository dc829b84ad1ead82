// What several schemas together demand of one value. This is where $ref, allOf, anyOf and oneOf go away.
#pragma once

#include <climits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/json/document.h"
#include "runtime/text/json/number.h"

namespace treadle::runtime {

// Schemas that must all hold.
struct Conjunction {
  struct Choice {
    const Json* branches = nullptr;
    bool exclusive = false;  // oneOf

    auto operator<=>(const Choice&) const = default;
  };

  void add(SchemaDocument& document, const Json& schema);

  std::vector<const Json*> parts;  // those with demands of their own
  std::vector<Choice> choices;

  auto operator<=>(const Conjunction&) const = default;
};

// The keywords of a conjunction that has no choices left, merged.
struct Demands {
  Demands(SchemaDocument& document, std::vector<const Json*> parts);

  bool has(std::string_view name) const;
  // With no "type", a schema that describes properties or items is taken to want an object or an array.
  unsigned generated_types() const;
  // Those that are listed or required, each once, in the order that they are written.
  std::vector<std::string> property_names() const;
  std::vector<std::string> required_names() const;
  // With no name, of the properties that are not listed.
  Conjunction property(const std::string* name) const;
  Conjunction item(size_t index) const;
  // Whether properties that are not listed are generated. JSON Schema allows them unless told; a user expects none.
  bool is_open() const { return has("additionalProperties") || !has("properties"); }

  SchemaDocument* document;
  std::vector<const Json*> parts;
  unsigned types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // from enum and const
  NumberBounds bounds;
  std::vector<std::string> patterns;
  int min_length = 0, max_length = INT_MAX;
  int min_items = 0, max_items = INT_MAX;
  size_t prefix_items = 0;
};

// One for each way to make the choices. Throws for a oneOf unless what is generated for one branch can fit no other.
std::vector<Demands> alternatives(SchemaDocument& document, const Conjunction& conjunction);

}  // namespace treadle::runtime
