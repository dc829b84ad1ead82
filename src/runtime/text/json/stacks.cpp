#include "runtime/text/json/stacks.h"

#include <algorithm>
#include <utility>

namespace treadle::runtime {
namespace {

constexpr int kSpacesAfterReasoning = 2;
constexpr int kIndentPerLevel = 4;
constexpr int kMaxIndent = 32;
constexpr uint8_t kNoMoreSpaces = 255;

}  // namespace

bool JsonStacks::Match::narrow(std::span<const std::string> texts, uint8_t byte) {
  const auto next_byte = [&](const std::string& text) {
    return size < std::ssize(text) ? static_cast<uint8_t>(text[size]) : -1;
  };
  const auto found = std::ranges::equal_range(texts.subspan(first, end - first), int{byte}, {}, next_byte);
  *this = found.empty() ? Match()
                        : Match{static_cast<int>(found.begin() - texts.begin()),
                                static_cast<int>(found.end() - texts.begin()), size + 1};
  return !found.empty();
}

JsonStacks::Stack JsonStacks::intern(const Frame& frame) {
  const auto [entry, added] = numbers_.try_emplace(frame, frames_.size());
  if (added) frames_.push_back(&entry->first);
  return entry->second;
}

void JsonStacks::keep_only(std::span<Stack> stacks) {
  const std::map<Frame, Stack> owner = std::exchange(numbers_, {});
  const std::vector<const Frame*> old = std::exchange(frames_, {});
  const auto copy = [&](const auto& self, Stack stack) -> Stack {
    if (stack == kComplete) return stack;
    Frame frame = *old[stack];
    frame.parent = self(self, frame.parent);
    return intern(frame);
  };
  for (Stack& stack : stacks) stack = copy(copy, stack);
}

JsonStacks::Stack JsonStacks::start() {
  if (marks_.close.empty()) return intern({.phase = Phase::kNext});
  return intern({.kind = marks_.open.empty() ? Kind::kReasoning : Kind::kStart});
}

bool JsonStacks::is_before_json(Stack stack) const {
  return stack != kComplete && frames_[stack]->kind <= Kind::kReasoning;
}

void JsonStacks::step(Stack stack, uint8_t byte, Out& out) {
  if (stack == kComplete) return;
  const Frame& frame = *frames_[stack];
  switch (frame.kind) {
    case Kind::kLiteral: return step_literal(frame, byte, out);
    case Kind::kNumber: return step_number(frame, byte, out);
    case Kind::kString: return step_string(frame, byte, out);
    case Kind::kArray: return step_array(frame, byte, out);
    case Kind::kObject: return step_object(frame, byte, out);
    default: return step_before_json(frame, byte, out);
  }
}

void JsonStacks::step_before_json(Frame frame, uint8_t byte, Out& out) {
  const auto character = static_cast<char>(byte);
  if (frame.kind == Kind::kReasoning) {
    std::string tail = marks_.close.substr(0, frame.count) + character;
    while (!marks_.close.starts_with(tail)) tail.erase(0, 1);
    frame.count = static_cast<int>(tail.size());
    out.push_back(intern(tail == marks_.close ? Frame{.phase = Phase::kNext, .count = kSpacesAfterReasoning} : frame));
    return;
  }
  if (frame.phase == Phase::kFirst && marks_.open[frame.count] == character) {
    const bool whole = frame.count + 1 == std::ssize(marks_.open);
    out.push_back(
        intern(whole ? Frame{.kind = Kind::kReasoning} : Frame{.kind = Kind::kOpenMark, .count = frame.count + 1}));
  }
  if (frame.kind != Kind::kStart) return;
  begin_value(0, nullptr, byte, out);
  if ((byte == ' ' || byte == '\n') && frame.count-- > 0) out.push_back(intern(frame));
}

bool JsonStacks::fits(int value, const Frame& container) const {
  return container.depth + grammar().values[value].depth <= kMaxJsonDepth;
}

// A gap is one space, or a new line and its indent.
bool JsonStacks::take_space(Frame& frame, uint8_t byte) {
  if (frame.spaces == 0 && (byte == ' ' || byte == '\n')) {
    frame.spaces = byte == ' ' ? kNoMoreSpaces : 1;
    return true;
  }
  if (frame.spaces == 0 || frame.spaces > std::min(kIndentPerLevel * frame.depth, kMaxIndent)) return false;
  if (byte != ' ' && byte != '\t') return false;
  ++frame.spaces;
  return true;
}

// `container` is as it will be after the value.
void JsonStacks::begin_value(int value, const Frame* container, uint8_t byte, Out& out) {
  const JsonGrammar::Value& rule = grammar().values[value];
  const Stack parent = container == nullptr ? kComplete : intern(*container);
  const auto depth = static_cast<uint8_t>(container == nullptr ? 1 : container->depth + 1);
  const auto open = [&](Kind kind, const std::vector<int>& choices, const auto& rules) {
    for (const int each : choices) {
      if (depth - 1 + rules[each].depth > kMaxJsonDepth) continue;
      out.push_back(intern({.parent = parent, .kind = kind, .depth = depth, .rule = each}));
    }
  };
  step_literal(
      {.parent = parent, .kind = Kind::kLiteral, .rule = value, .match = {0, static_cast<int>(rule.literals.size())}},
      byte, out);
  if (byte == '[') {
    open(Kind::kArray, rule.arrays, grammar().arrays);
  } else if (byte == '{') {
    open(Kind::kObject, rule.objects, grammar().objects);
  } else if (byte == '"') {
    for (const int each : rule.strings) out.push_back(intern({.parent = parent, .kind = Kind::kString, .rule = each}));
  } else {
    for (const int each : rule.numbers) step_number({.parent = parent, .kind = Kind::kNumber, .rule = each}, byte, out);
  }
}

void JsonStacks::step_literal(Frame frame, uint8_t byte, Out& out) {
  const std::vector<std::string>& literals = grammar().values[frame.rule].literals;
  if (!frame.match.narrow(literals, byte)) return;
  if (std::ssize(literals[frame.match.first]) == frame.match.size) out.push_back(frame.parent);
  if (std::ssize(literals[frame.match.end - 1]) > frame.match.size) out.push_back(intern(frame));
}

void JsonStacks::step_number(Frame frame, uint8_t byte, Out& out) {
  const NumberRule& rule = grammar().numbers[frame.rule];
  const std::optional<NumberRule::Prefix> longer = rule.extend(frame.number, static_cast<char>(byte));
  if (!longer) return;
  frame.number = *longer;
  if (rule.is_whole(frame.number)) out.push_back(frame.parent);
  out.push_back(intern(frame));
}

void JsonStacks::step_array(Frame frame, uint8_t byte, Out& out) {
  const JsonGrammar::Array& rule = grammar().arrays[frame.rule];
  const bool can_add = frame.count < rule.max_items && fits(rule.item(frame.count), frame);
  const bool can_close = frame.count >= rule.min_items && frame.phase != Phase::kNext;
  const bool wants_item = frame.phase == Phase::kFirst || frame.phase == Phase::kNext;
  if (byte == ']') {
    if (can_close) out.push_back(frame.parent);
  } else if (byte == ',') {
    if (frame.phase != Phase::kAfterValue || !can_add) return;
    frame.phase = Phase::kNext;
    out.push_back(intern(frame));
  } else if (take_space(frame, byte)) {
    if (!wants_item) frame.phase = Phase::kClosing;
    if (wants_item || can_close) out.push_back(intern(frame));
  } else if (wants_item && can_add) {
    const int item = rule.item(frame.count);
    // A count that no longer matters stays, so that states repeat.
    if (rule.max_items != INT_MAX || frame.count < std::max<int64_t>(rule.min_items, std::ssize(rule.items) - 1))
      ++frame.count;
    frame.phase = Phase::kAfterValue;
    frame.spaces = 0;
    begin_value(item, &frame, byte, out);
  }
}

bool JsonStacks::offers(const Frame& object, int property) const {
  const JsonGrammar::Object& rule = grammar().objects[object.rule];
  return property >= object.count && property <= rule.next_required[object.count] &&
         fits(rule.values[property], object);
}

bool JsonStacks::offers_others(const Frame& object) const {
  const JsonGrammar::Object& rule = grammar().objects[object.rule];
  return rule.next_required[object.count] == std::ssize(rule.values) && rule.other_values >= 0 &&
         fits(rule.other_values, object);
}

void JsonStacks::step_object(Frame frame, uint8_t byte, Out& out) {
  const JsonGrammar::Object& rule = grammar().objects[frame.rule];
  const int properties = static_cast<int>(rule.values.size());
  const bool can_close = rule.next_required[frame.count] == properties && frame.phase != Phase::kNext;
  const bool wants_key = frame.phase == Phase::kFirst || frame.phase == Phase::kNext;
  if (frame.phase == Phase::kKey) {
    step_key(frame, byte, out);
  } else if (frame.phase == Phase::kColon) {
    frame.phase = Phase::kValue;
    if (byte == ':') out.push_back(intern(frame));
  } else if (frame.phase == Phase::kValue) {
    if (std::exchange(frame.spaces, kNoMoreSpaces) == 0 && byte == ' ') return out.push_back(intern(frame));
    frame.phase = Phase::kAfterValue;
    frame.spaces = 0;
    const int value = std::exchange(frame.state, 0);
    begin_value(value, &frame, byte, out);
  } else if (byte == '}') {
    if (can_close) out.push_back(frame.parent);
  } else if (byte == ',' && frame.phase == Phase::kAfterValue) {
    frame.phase = Phase::kNext;
    if (offers_others(frame) || std::ranges::any_of(rule.properties, [&](int each) { return offers(frame, each); })) {
      out.push_back(intern(frame));
    }
  } else if (take_space(frame, byte)) {
    if (!wants_key) frame.phase = Phase::kClosing;
    if (wants_key || can_close) out.push_back(intern(frame));
  } else if (wants_key && byte == '"') {
    frame.spaces = 0;
    if (offers_others(frame)) {
      Frame after = frame;
      after.phase = Phase::kColon;
      after.count = properties;
      after.state = rule.other_values;
      // It follows the listed keys as it goes, since it may not be one of them.
      out.push_back(
          intern({.parent = intern(after), .kind = Kind::kString, .match = {0, properties, properties > 0 ? 1 : 0}}));
    }
    frame.phase = Phase::kKey;
    frame.match = {0, properties};
    step_key(frame, byte, out);
  }
}

void JsonStacks::step_key(Frame frame, uint8_t byte, Out& out) {
  const JsonGrammar::Object& rule = grammar().objects[frame.rule];
  if (!frame.match.narrow(rule.keys, byte)) return;
  const std::span candidates = std::span(rule.properties).first(frame.match.end).subspan(frame.match.first);
  if (std::ranges::none_of(candidates, [&](int property) { return offers(frame, property); })) return;
  if (std::ssize(rule.keys[frame.match.first]) == frame.match.size) {
    frame.phase = Phase::kColon;
    frame.count = candidates[0] + 1;
    frame.state = rule.values[candidates[0]];
    frame.match = {};
  }
  out.push_back(intern(frame));
}

}  // namespace treadle::runtime
