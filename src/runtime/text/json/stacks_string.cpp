// The part of JsonStacks that reads a string: whole UTF-8, escapes, its length and its pattern.
#include <algorithm>
#include <bit>
#include <charconv>
#include <string_view>

#include "runtime/text/json/stacks.h"

namespace treadle::runtime {
namespace {

constexpr char32_t kLastControl = 0x1F;

// A string with a pattern escapes only what it must, so that a date looks like one.
char32_t last_escaped(const JsonGrammar::String& rule) { return rule.pattern == 0 ? 0xFFFF : kLastControl; }

}  // namespace

std::optional<int> JsonStacks::string_room(Stack stack) const {
  if (stack == kComplete) return {};
  const Frame& frame = *frames_[stack];
  if (frame.kind != Kind::kString || frame.phase != Phase::kFirst) return {};
  const JsonGrammar::String& rule = grammar().strings[frame.rule];
  return rule.pattern == 0 ? std::optional(rule.max_length - frame.count) : std::nullopt;
}

// An edge for one of these characters, after which the string can still end in time.
const Pattern::Edge* JsonStacks::edge_within(const Frame& frame, char32_t first, char32_t last) const {
  const JsonGrammar::String& rule = grammar().strings[frame.rule];
  const std::vector<Pattern::State>& states = grammar().patterns[rule.pattern].states;
  const std::vector<Pattern::Edge>& edges = states[frame.state].edges;
  if (first > last) return nullptr;
  for (auto edge = std::ranges::lower_bound(edges, first, {}, &Pattern::Edge::last);
       edge != edges.end() && edge->first <= last; ++edge) {
    if (states[edge->to].distance < rule.max_length - frame.count) return &*edge;
  }
  return nullptr;
}

// Goes on from the bits of a character that are known so far.
void JsonStacks::step_character(Frame frame, Out& out) {
  const JsonGrammar::String& rule = grammar().strings[frame.rule];
  Character& character = frame.character;
  if (!character.counted) {
    const unsigned unknown_bits = character.units_left * (frame.phase == Phase::kHex ? 4 : 6);
    const char32_t first = character.bits << unknown_bits;
    const char32_t last = first + (1U << unknown_bits) - 1;
    const char32_t least = std::max(first, character.least);
    const char32_t most = frame.phase == Phase::kHex ? std::min(last, last_escaped(rule)) : last;
    const Pattern::Edge* edge = edge_within(frame, least, most);
    if (edge == nullptr) return;
    if (least == first && most == last && edge->first <= first && edge->last >= last) {
      frame.state = edge->to;
      if (rule.max_length != INT_MAX || frame.count < rule.min_length) ++frame.count;
      character.counted = true;
    }
  }
  if (character.counted) character.least = character.bits = 0;
  if (character.units_left == 0) {
    frame.phase = Phase::kFirst;
    character = {};
  }
  out.push_back(intern(frame));
}

void JsonStacks::step_escape(Frame frame, uint8_t byte, Out& out) {
  constexpr std::string_view kLetters = "\"\\bfnrt/";
  constexpr std::string_view kMeanings = "\"\\\b\f\n\r\t/";
  if (byte == 'u') {
    frame.phase = Phase::kHex;
    frame.character = {.units_left = 4};
  } else {
    const size_t at = kLetters.find(static_cast<char>(byte));
    if (at == std::string_view::npos || (byte == '/' && grammar().strings[frame.rule].pattern != 0)) return;
    frame.character = {.bits = static_cast<char32_t>(kMeanings[at])};
  }
  step_character(frame, out);
}

void JsonStacks::step_string(Frame frame, uint8_t byte, Out& out) {
  const JsonGrammar::String& rule = grammar().strings[frame.rule];
  Character& character = frame.character;
  if (frame.match.size > 0) {
    // An escape could spell a listed key in another way.
    if (byte == '\\') return;
    if (frame.match.narrow(grammar().objects[frames_[frame.parent]->rule].keys, byte) && byte == '"') return;
  }
  if (frame.phase == Phase::kEscape) return step_escape(frame, byte, out);

  if (frame.phase == Phase::kHex) {
    const auto digit = static_cast<char>(byte);
    unsigned value = 0;
    if (std::from_chars(&digit, &digit + 1, value, 16).ec != std::errc()) return;
    character.bits = character.bits << 4U | value;
    --character.units_left;
  } else if (frame.phase == Phase::kUtf8) {
    if (std::countl_one(byte) != 1) return;
    character.bits = character.bits << 6U | (byte & 0x3FU);
    --character.units_left;
  } else if (byte == '"') {
    const bool matches = grammar().patterns[rule.pattern].states[frame.state].distance == 0;
    if (matches && frame.count >= rule.min_length) out.push_back(frame.parent);
    return;
  } else if (byte == '\\') {
    frame.phase = Phase::kEscape;
    if (edge_within(frame, 0, last_escaped(rule)) != nullptr || edge_within(frame, '"', '"') != nullptr ||
        edge_within(frame, '\\', '\\') != nullptr) {
      out.push_back(intern(frame));
    }
    return;
  } else {
    const int size = std::countl_one(byte);
    if (size == 1 || size > 4) return;
    frame.phase = Phase::kUtf8;
    character = {.least = size == 0   ? kLastControl + 1
                          : size == 2 ? 0x80U
                          : size == 3 ? 0x800U
                                      : 0x10000U,
                 .bits = byte & (0x7FU >> size),
                 .units_left = static_cast<uint8_t>(std::max(size - 1, 0))};
  }
  step_character(frame, out);
}

}  // namespace treadle::runtime
