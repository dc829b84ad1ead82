#include "runtime/text/json/schema.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/text/json/demands.h"
#include "runtime/text/json/grammar.h"
#include "runtime/text/json/pattern_syntax.h"

namespace treadle::runtime {
namespace {

template <typename Rule>
int append(std::vector<Rule>& rules, Rule rule) {
  rules.push_back(std::move(rule));
  return static_cast<int>(rules.size()) - 1;
}

class Compiler {
 public:
  explicit Compiler(const Json& root) : document_(root) {
    Pattern::State anything{.distance = 0};
    for (const auto [first, last] : all_characters()) anything.edges.push_back({first, last, 0});
    grammar_.patterns.push_back({{anything}});
    grammar_.strings.emplace_back();

    Conjunction whole;
    whole.add(document_, root);
    value(std::move(whole));
    while (grammar_.values.size() < wanted_.size())
      grammar_.values.push_back(compile(*wanted_[grammar_.values.size()]));
    while (lower_depths()) document_.effort.spend(grammar_.values.size() + size_of_containers_);
    if (grammar_.values[0].depth > kMaxJsonDepth) {
      fail("the schema admits no value that can be generated: its demands contradict each other, or nest more than ",
           kMaxJsonDepth, " deep");
    }
  }

  JsonGrammar take() { return std::move(grammar_); }

 private:
  // Only names the rule, which is compiled later. That is all that recursion needs.
  int value(Conjunction conjunction) {
    ++size_of_containers_;
    const auto [entry, added] = numbers_.emplace(std::move(conjunction), wanted_.size());
    if (added) wanted_.push_back(&entry->first);
    return entry->second;
  }

  JsonGrammar::Value compile(const Conjunction& conjunction) {
    JsonGrammar::Value rule;
    for (const Demands& demands : alternatives(document_, conjunction)) {
      if (demands.values) {
        for (const Json* each : *demands.values) {
          if (admits(demands, *each)) document_.effort.spend(rule.literals.emplace_back(each->dump()).size());
        }
        continue;
      }
      const unsigned types = demands.generated_types();
      if ((types & kNullType) != 0) rule.literals.emplace_back("null");
      if ((types & kBooleanType) != 0) rule.literals.insert(rule.literals.end(), {"false", "true"});
      if ((types & kIntegerType) != 0) {
        const NumberRule number(demands.bounds, (types & kFractionType) == 0);
        if (!number.empty()) rule.numbers.push_back(append(grammar_.numbers, number));
      }
      if ((types & kStringType) != 0) {
        const JsonGrammar::String text{pattern(demands), demands.min_length, demands.max_length};
        const int shortest = std::max(grammar_.patterns[text.pattern].states[0].distance, text.min_length);
        if (shortest <= text.max_length && shortest < Pattern::kNever)
          rule.strings.push_back(append(grammar_.strings, text));
      }
      if ((types & kArrayType) != 0 && demands.min_items <= demands.max_items) rule.arrays.push_back(array(demands));
      if ((types & kObjectType) != 0) rule.objects.push_back(object(demands));
    }
    if (std::max({rule.numbers.size(), rule.strings.size(), rule.arrays.size(), rule.objects.size()}) >=
        kMaxJsonReadings) {
      document_.refuse(*conjunction.choices[0].branches, cat("a value has more than ", kMaxJsonReadings - 1,
                                                             " alternatives of one type, which is the limit"));
    }
    std::ranges::sort(rule.literals);
    rule.literals.erase(std::unique(rule.literals.begin(), rule.literals.end()), rule.literals.end());
    if (!rule.literals.empty() || !rule.numbers.empty() || !rule.strings.empty()) rule.depth = 0;
    return rule;
  }

  // Whether a constant also meets the keywords beside it.
  bool admits(const Demands& demands, const Json& constant) {
    if (constant.is_number()) return demands.bounds.admits(constant.get<long double>());
    if (constant.is_string()) {
      const auto& text = constant.get_ref<const std::string&>();
      document_.effort.spend(text.size());
      const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
      const int allowed = pattern(demands);
      return length >= demands.min_length && length <= demands.max_length && grammar_.patterns[allowed].matches(text);
    }
    if (!constant.is_structured()) return true;
    for (const char* name :
         {"properties", "required", "additionalProperties", "items", "prefixItems", "minItems", "maxItems"}) {
      if (demands.has(name))
        document_.refuse(constant, cat(name, " cannot be enforced beside a constant array or object"));
    }
    return true;
  }

  int pattern(const Demands& demands) {
    if (demands.patterns.empty()) return 0;
    for (const std::string& each : demands.patterns) document_.effort.spend(each.size() / 8);
    const auto [entry, added] = patterns_.try_emplace({demands.patterns, demands.min_length});
    if (added)
      entry->second =
          append(grammar_.patterns, compile_pattern(demands.patterns, demands.min_length, document_.effort));
    return entry->second;
  }

  int array(const Demands& demands) {
    JsonGrammar::Array rule{.min_items = demands.min_items, .max_items = demands.max_items};
    for (size_t i = 0; i <= demands.prefix_items; ++i) rule.items.push_back(value(demands.item(i)));
    return append(grammar_.arrays, std::move(rule));
  }

  int object(const Demands& demands) {
    const std::vector<std::string> names = demands.property_names();
    const std::vector<std::string> required_names = demands.required_names();
    const std::set<std::string_view> required(required_names.begin(), required_names.end());
    const int count = static_cast<int>(names.size());
    JsonGrammar::Object rule{.values = std::vector(count, 0), .next_required = std::vector(count + 1, count)};
    std::map<std::string, int> keys;
    for (int i = count - 1; i >= 0; --i) {
      rule.values[i] = value(demands.property(&names[i]));
      rule.next_required[i] = required.contains(names[i]) ? i : rule.next_required[i + 1];
      keys[Json(names[i]).dump()] = i;
    }
    for (const auto& [key, property] : keys) {
      rule.keys.push_back(key);
      rule.properties.push_back(property);
    }
    if (demands.is_open()) rule.other_values = value(demands.property(nullptr));
    return append(grammar_.objects, std::move(rule));
  }

  // One round towards the least depths. Returns whether it changed any.
  bool lower_depths() {
    bool changed = false;
    const auto lower = [&](int& depth, int to) {
      changed = changed || to < depth;
      depth = std::min(depth, to);
    };
    for (JsonGrammar::Array& rule : grammar_.arrays) {
      int inner = 0;
      for (int i = 0; i < std::min<int64_t>(rule.min_items, std::ssize(rule.items)); ++i) {
        inner = std::max(inner, grammar_.values[rule.items[i]].depth);
      }
      lower(rule.depth, inner + 1);
    }
    for (JsonGrammar::Object& rule : grammar_.objects) {
      int inner = 0;
      for (int i = rule.next_required[0]; i < std::ssize(rule.values); i = rule.next_required[i + 1]) {
        inner = std::max(inner, grammar_.values[rule.values[i]].depth);
      }
      lower(rule.depth, inner + 1);
    }
    for (JsonGrammar::Value& rule : grammar_.values) {
      for (const int each : rule.arrays) lower(rule.depth, grammar_.arrays[each].depth);
      for (const int each : rule.objects) lower(rule.depth, grammar_.objects[each].depth);
    }
    return changed;
  }

  SchemaDocument document_;
  JsonGrammar grammar_;
  std::map<Conjunction, int> numbers_;
  std::vector<const Conjunction*> wanted_;
  std::map<std::pair<std::vector<std::string>, int>, int> patterns_;
  size_t size_of_containers_ = 0;
};

}  // namespace

JsonSchema::JsonSchema(const Json& schema) : grammar_(std::make_shared<const JsonGrammar>(Compiler(schema).take())) {}

}  // namespace treadle::runtime
