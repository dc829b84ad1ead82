// What a schema compiles to: rules that name each other by index. They make only values that the schema accepts,
// though not every one, nor in every spelling.
#pragma once

#include <algorithm>
#include <climits>
#include <string>
#include <vector>

#include "runtime/text/json/number.h"
#include "runtime/text/json/pattern.h"

namespace treadle::runtime {

// Of arrays and objects in the output.
inline constexpr int kMaxJsonDepth = 64;
// How many readings of a text are followed at once.
inline constexpr int kMaxJsonReadings = 256;

// Each `depth` is the least nesting that a value of the rule needs. It passes kMaxJsonDepth if there is no such value.
struct JsonGrammar {
  struct Value {
    std::vector<std::string> literals;  // JSON text, sorted
    std::vector<int> strings, numbers, arrays, objects;
    int depth = kMaxJsonDepth + 1;
  };
  struct String {
    int pattern = 0;
    int min_length = 0;  // in characters
    int max_length = INT_MAX;
  };
  struct Array {
    std::vector<int> items;  // the last one repeats
    int min_items = 0;
    int max_items = INT_MAX;
    int depth = kMaxJsonDepth + 1;

    int item(int index) const { return items[std::min<size_t>(index, items.size() - 1)]; }
  };
  // Its properties come in order, and then any others.
  struct Object {
    std::vector<int> values;         // of the properties
    std::vector<int> next_required;  // from each property on, and from their end; that end if there is none
    std::vector<std::string> keys;   // JSON text, sorted
    std::vector<int> properties;     // of those keys
    int other_values = -1;
    int depth = kMaxJsonDepth + 1;
  };

  // The first value is the whole text's. The first string and the first pattern allow anything.
  std::vector<Value> values;
  std::vector<String> strings;
  std::vector<Pattern> patterns;
  std::vector<NumberRule> numbers;
  std::vector<Array> arrays;
  std::vector<Object> objects;
};

}  // namespace treadle::runtime
