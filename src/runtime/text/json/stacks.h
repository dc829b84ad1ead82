// Reads JSON a byte at a time, as a pushdown automaton. A stack is one reading of the text so far, and it can always
// be completed: a byte that leads nowhere is refused at once, since sampling cannot take it back.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/text/json/grammar.h"
#include "runtime/text/json/schema.h"

namespace treadle::runtime {

// Equal stacks get the same number.
class JsonStacks {
 public:
  using Stack = int;
  static constexpr Stack kComplete = -1;

  JsonStacks(JsonSchema schema, ReasoningMarks marks) : schema_(std::move(schema)), marks_(std::move(marks)) {}

  Stack start();
  // Appends what `stack` can become with one more byte.
  void step(Stack stack, uint8_t byte, std::vector<Stack>& out);
  // If it is between two characters of a string that may hold any, how many more there is room for.
  std::optional<int> string_room(Stack stack) const;
  // Whether the JSON has not begun.
  bool is_before_json(Stack stack) const;

  size_t size() const { return frames_.size(); }
  // Forgets all stacks but these, which get new numbers.
  void keep_only(std::span<Stack> stacks);

 private:
  enum class Kind : uint8_t { kStart, kOpenMark, kReasoning, kLiteral, kNumber, kString, kArray, kObject };
  enum class Phase : uint8_t {
    kFirst,  // after a bracket; in a string, between characters
    kNext,   // after a comma, or after the reasoning
    kKey,
    kColon,
    kValue,
    kAfterValue,
    kClosing,
    kEscape,
    kHex,
    kUtf8,
  };
  // Those of some sorted texts that begin with the `size` bytes read so far.
  struct Match {
    int first = 0;
    int end = 0;
    int size = 0;

    bool narrow(std::span<const std::string> texts, uint8_t byte);
    auto operator<=>(const Match&) const = default;
  };
  // The character that a string is in the middle of.
  struct Character {
    char32_t least = 0;  // that its encoding may stand for
    char32_t bits = 0;
    uint8_t units_left = 0;
    bool counted = false;  // whichever it turns out to be, it leads to the same state

    auto operator<=>(const Character&) const = default;
  };
  struct Frame {
    Stack parent = kComplete;  // what goes on when this has ended
    Kind kind = Kind::kStart;
    Phase phase = Phase::kFirst;
    uint8_t spaces = 0;
    uint8_t depth = 0;
    int rule = 0;
    int count = 0;  // of bytes, characters or items; in an object, the next property
    int state = 0;  // of a string's pattern; in an object, the rule of the value to come
    Match match;
    Character character;
    NumberRule::Prefix number;

    auto operator<=>(const Frame&) const = default;
  };
  using Out = std::vector<Stack>;

  Stack intern(const Frame& frame);
  bool fits(int value, const Frame& container) const;
  static bool take_space(Frame& frame, uint8_t byte);
  void begin_value(int value, const Frame* container, uint8_t byte, Out& out);
  void step_before_json(Frame frame, uint8_t byte, Out& out);
  void step_literal(Frame frame, uint8_t byte, Out& out);
  void step_number(Frame frame, uint8_t byte, Out& out);
  void step_array(Frame frame, uint8_t byte, Out& out);
  void step_object(Frame frame, uint8_t byte, Out& out);
  void step_key(Frame frame, uint8_t byte, Out& out);
  bool offers(const Frame& object, int property) const;
  bool offers_others(const Frame& object) const;

  void step_string(Frame frame, uint8_t byte, Out& out);
  void step_escape(Frame frame, uint8_t byte, Out& out);
  void step_character(Frame frame, Out& out);
  const Pattern::Edge* edge_within(const Frame& frame, char32_t first, char32_t last) const;

  const JsonGrammar& grammar() const { return schema_.grammar(); }

  JsonSchema schema_;
  ReasoningMarks marks_;
  std::map<Frame, Stack> numbers_;
  std::vector<const Frame*> frames_;
};

}  // namespace treadle::runtime
