#include "runtime/text/json/demands.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "runtime/text/json/pattern.h"

namespace treadle::runtime {
namespace {

// How deep in two objects to look for a property that tells them apart.
constexpr int kMaxDistinctionDepth = 3;

template <typename T>
void add_once(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

void tighten(std::optional<NumberBounds::Limit>& limit, const Json& value, bool exclusive, int direction) {
  const auto number = value.get<long double>();
  if (!limit || number * direction > limit->value * direction || (number == limit->value && exclusive)) {
    limit = {number, exclusive};
  }
}

int count_of(const Json& value) { return static_cast<int>(std::min<double>(value.get<double>(), INT_MAX)); }

void restrict_values(Demands& demands, std::vector<const Json*> allowed) {
  if (demands.values) {
    demands.document->effort.spend(allowed.size() * demands.values->size());
    std::erase_if(allowed, [&](const Json* value) {
      return std::ranges::none_of(*demands.values, [&](const Json* other) { return *other == *value; });
    });
  }
  demands.values = std::move(allowed);
}

void merge(Demands& into, std::string_view name, const Json& value) {
  if (name == "type") into.types &= types_named(value);
  if (name == "const") restrict_values(into, {&value});
  if (name == "enum") {
    into.document->effort.spend(value.size() * 8);
    std::vector<const Json*> values;
    for (const Json& each : value) values.push_back(&each);
    restrict_values(into, std::move(values));
  }
  if (name == "minimum" || name == "exclusiveMinimum") tighten(into.bounds.lower, value, name != "minimum", 1);
  if (name == "maximum" || name == "exclusiveMaximum") tighten(into.bounds.upper, value, name != "maximum", -1);
  if (name == "multipleOf") {
    into.bounds.multiple = std::lcm(std::max<int64_t>(into.bounds.multiple, 1), value.get<int64_t>());
    if (into.bounds.multiple > INT32_MAX)
      into.document->refuse(value, "multipleOf is too large to enforce, with the others");
  }
  if (name == "pattern" || name == "format") {
    const auto& text = value.get_ref<const std::string&>();
    into.document->effort.spend(100 + text.size() / 8);
    const std::string pattern = name == "pattern" ? text : format_expression(text).value_or("");
    if (!pattern.empty()) add_once(into.patterns, pattern);
  }
  if (name == "minLength") into.min_length = std::max(into.min_length, count_of(value));
  if (name == "maxLength") into.max_length = std::min(into.max_length, count_of(value));
  if (name == "minItems") into.min_items = std::max(into.min_items, count_of(value));
  if (name == "maxItems") into.max_items = std::min(into.max_items, count_of(value));
  if (name == "prefixItems") into.prefix_items = std::max(into.prefix_items, value.size());
}

struct Alternative {
  Demands demands;
  std::vector<Conjunction::Choice> choices;
  std::vector<const Json*> taken;  // the branch of each
};

std::vector<Alternative> expand(SchemaDocument& document, const Conjunction& conjunction) {
  std::vector<Alternative> found;
  std::vector<std::pair<Conjunction, std::vector<const Json*>>> pending = {{conjunction, {}}};
  while (!pending.empty()) {
    auto [next, taken] = std::move(pending.back());
    pending.pop_back();
    if (taken.size() == next.choices.size()) {
      Demands demands(document, std::move(next.parts));
      if (demands.types != 0) found.push_back({std::move(demands), std::move(next.choices), std::move(taken)});
      continue;
    }
    const Json& branches = *next.choices[taken.size()].branches;
    for (auto branch = branches.rbegin(); branch != branches.rend(); ++branch) {
      auto& [narrower, path] = pending.emplace_back(next, taken);
      narrower.add(document, *branch);
      path.push_back(&*branch);
    }
  }
  return found;
}

bool never_fits(const Demands& own, const std::vector<Alternative>& others, int depth);

// Whether it is certain that nothing generated for `own` is valid for `other`.
bool never_fits(const Demands& own, const Demands& other, int depth) {
  SchemaDocument& document = *own.document;
  document.effort.spend(own.parts.size() + 1);
  const unsigned common = own.generated_types() & other.types;
  if (common == 0) return true;
  if (own.values && other.values) {
    document.effort.spend(own.values->size() * other.values->size());
    // Comparing objects here would count the order of their keys.
    const auto alike = [](const Json* a, const Json* b) {
      return a->is_structured() ? a->type() == b->type() : *a == *b;
    };
    return std::ranges::find_first_of(*own.values, *other.values, alike) == own.values->end();
  }
  if (common != kObjectType || own.values || depth == kMaxDistinctionDepth) return false;

  const std::vector<std::string> written = own.property_names();
  std::vector<std::string> certain = own.required_names();
  for (std::string& name : other.required_names()) {
    document.effort.spend(written.size() / 8);
    if (!own.is_open() && std::ranges::find(written, name) == written.end()) return true;
    certain.push_back(std::move(name));
  }
  return std::ranges::any_of(certain, [&](const std::string& name) {
    const std::vector<Alternative> others = expand(document, other.property(&name));
    return std::ranges::all_of(expand(document, own.property(&name)),
                               [&](const Alternative& inner) { return never_fits(inner.demands, others, depth + 1); });
  });
}

bool never_fits(const Demands& own, const std::vector<Alternative>& others, int depth) {
  return std::ranges::all_of(others, [&](const Alternative& other) { return never_fits(own, other.demands, depth); });
}

}  // namespace

void Conjunction::add(SchemaDocument& document, const Json& schema) {
  document.effort.spend(16 + schema.size() + parts.size() + choices.size());
  if (SchemaDocument::has_demands(schema)) add_once(parts, &schema);
  if (const Json* reference = keyword(schema, "$ref")) add(document, document.target(*reference));
  if (const Json* all = keyword(schema, "allOf")) {
    for (const Json& each : *all) add(document, each);
  }
  if (const Json* any = keyword(schema, "anyOf")) add_once(choices, {any, false});
  if (const Json* one = keyword(schema, "oneOf")) add_once(choices, {one, true});
}

Demands::Demands(SchemaDocument& document, std::vector<const Json*> parts)
    : document(&document), parts(std::move(parts)) {
  for (const Json* part : this->parts) {
    document.effort.spend(16 + part->size() * 4);
    if (part->is_boolean()) {
      types = 0;
      return;
    }
    for (const auto& [name, value] : part->get_ref<const Json::object_t&>()) merge(*this, name, value);
  }
  if (!values) return;
  std::erase_if(*values, [&](const Json* value) { return (type_of(*value) & types) == 0; });
  types = 0;
  for (const Json* value : *values) types |= type_of(*value);
}

unsigned Demands::generated_types() const {
  if (values || has("type")) return types;
  if (has("properties") || has("required")) return kObjectType;
  return has("items") || has("prefixItems") ? kArrayType : types;
}

bool Demands::has(std::string_view name) const {
  return std::ranges::any_of(parts, [&](const Json* part) { return part->contains(name); });
}

std::vector<std::string> Demands::required_names() const {
  std::vector<std::string> names;
  for (const Json* part : parts) {
    if (const Json* required = keyword(*part, "required"))
      names.insert(names.end(), required->begin(), required->end());
  }
  for (const std::string& name : names) document->effort.spend(4 + name.size() / 8);
  return names;
}

std::vector<std::string> Demands::property_names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    document->effort.spend(8 + name.size() / 4);
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const Json* part : parts) {
    if (const Json* properties = keyword(*part, "properties")) {
      for (const auto& entry : properties->items()) add(entry.key());
    }
  }
  std::ranges::for_each(required_names(), add);
  return names;
}

Conjunction Demands::property(const std::string* name) const {
  Conjunction conjunction;
  for (const Json* part : parts) {
    const Json* properties = name == nullptr ? nullptr : keyword(*part, "properties");
    document->effort.spend(1 + (part->size() + (properties == nullptr ? 0 : properties->size())) / 8);
    const Json* schema = properties == nullptr ? nullptr : keyword(*properties, *name);
    if (schema == nullptr) schema = keyword(*part, "additionalProperties");
    if (schema != nullptr) conjunction.add(*document, *schema);
  }
  return conjunction;
}

Conjunction Demands::item(size_t index) const {
  Conjunction conjunction;
  for (const Json* part : parts) {
    document->effort.spend(1 + part->size() / 8);
    const Json* prefix = keyword(*part, "prefixItems");
    const Json* schema = prefix != nullptr && index < prefix->size() ? &(*prefix)[index] : keyword(*part, "items");
    if (schema != nullptr) conjunction.add(*document, *schema);
  }
  return conjunction;
}

std::vector<Demands> alternatives(SchemaDocument& document, const Conjunction& conjunction) {
  std::map<const Json*, std::vector<Alternative>> rivals;
  const auto check_exclusive = [&](const Demands& own, const Json& branches, const Json* taken) {
    for (const Json& branch : branches) {
      if (&branch == taken) continue;
      const auto [rival, added] = rivals.try_emplace(&branch);
      if (added) {
        Conjunction alone;
        alone.add(document, branch);
        rival->second = expand(document, alone);
      }
      document.effort.spend(2);
      if (!never_fits(own, rival->second, 0)) {
        document.refuse(
            branches,
            "oneOf is enforced only where branches differ in type, in constants or in a required property; use anyOf");
      }
    }
  };
  std::vector<Demands> found;
  for (auto& [demands, choices, taken] : expand(document, conjunction)) {
    for (size_t i = 0; i < choices.size(); ++i) {
      if (choices[i].exclusive) check_exclusive(demands, *choices[i].branches, taken[i]);
    }
    found.push_back(std::move(demands));
  }
  return found;
}

}  // namespace treadle::runtime
