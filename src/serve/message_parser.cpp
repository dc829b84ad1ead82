#include "serve/message_parser.h"

#include <algorithm>
#include <utility>

#include "serve/fields.h"

namespace treadle::serve {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kLongestHeading = 256;  // from an opener to its object
constexpr size_t kNowhere = std::string_view::npos;

std::string_view after_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpace), text.size()));
}

std::string_view first_word(std::string_view text) {
  text = after_space(text);
  return text.substr(0, text.find_first_of(" \t\r\n`"));
}

std::string_view after_openers(std::string_view heading, const ToolFormat& format) {
  for (const std::string_view opener : format.openers) {
    if (heading.starts_with(opener)) heading = after_space(heading.substr(opener.size()));
  }
  return heading;
}

}  // namespace

void MessageParser::push(std::string_view text, Message& message) {
  pending_ += text;
  advance(message);
}

void MessageParser::finish(Message& message) {
  at_end_ = true;
  advance(message);
  const bool is_plain = !reasoned_ && !called_ && !syntax_.starts_in_reasoning;
  if (state_ == State::kAnswer || is_plain) message.content += std::exchange(space_, {});
}

void MessageParser::advance(Message& message) {
  for (bool more = true; more;) {
    switch (state_) {
      case State::kStart: more = read_start(); break;
      case State::kReasoning: more = read_reasoning(message); break;
      case State::kBeforeAnswer: more = read_before_answer(); break;
      case State::kAnswer: more = read_answer(message); break;
      case State::kCall: more = read_call(message); break;
      case State::kAfterCall: more = read_after_call(); break;
    }
  }
}

bool MessageParser::hold_space() {
  const size_t size = pending_.size() - after_space(pending_).size();
  space_.append(pending_, 0, size);
  pending_.erase(0, size);
  return !pending_.empty();
}

bool MessageParser::may_become(std::string_view marker) const {
  return !at_end_ && pending_.size() < marker.size() && marker.starts_with(pending_);
}

bool MessageParser::read_until(std::span<const std::string_view> markers, std::string& into) {
  size_t end = 0;
  bool found = false;
  for (; end < pending_.size(); ++end) {
    const std::string_view rest = std::string_view(pending_).substr(end);
    found = std::ranges::any_of(markers, [&](std::string_view marker) { return rest.starts_with(marker); });
    const auto begun = [&](std::string_view marker) { return !at_end_ && marker.starts_with(rest); };
    if (found || std::ranges::any_of(markers, begun)) break;
  }
  const std::string_view text = std::string_view(pending_).substr(0, end);
  const size_t solid = text.find_last_not_of(kSpace) + 1;
  if (solid > 0) into += std::exchange(space_, {}).append(text.substr(0, solid));
  space_ += text.substr(solid);
  pending_.erase(0, end);
  return found;
}

bool MessageParser::read_start() {
  if (!reasoned_) {
    if (!hold_space() || may_become(kThinkOpen)) return false;
    const bool opens = pending_.starts_with(kThinkOpen);
    if (opens) pending_.erase(0, kThinkOpen.size());
    reasoned_ = opens || syntax_.starts_in_reasoning;
  }
  if (!hold_space()) return false;
  if (reasoned_) space_.clear();
  state_ = reasoned_ ? State::kReasoning : State::kBeforeAnswer;
  return true;
}

bool MessageParser::read_reasoning(Message& message) {
  if (!read_until({&kThinkClose, 1}, message.reasoning)) return false;
  pending_.erase(0, kThinkClose.size());
  state_ = State::kBeforeAnswer;
  return true;
}

bool MessageParser::read_before_answer() {
  if (!hold_space()) return false;
  if (reasoned_) space_.clear();
  state_ = State::kAnswer;
  if (syntax_.bare_calls && pending_.front() == '{') begin_call();
  return true;
}

bool MessageParser::read_answer(Message& message) {
  if (syntax_.format == nullptr) {
    message.content += std::exchange(space_, {}) + std::exchange(pending_, {});
    return false;
  }
  if (!read_until(syntax_.format->openers, message.content)) return false;
  begin_call();
  return true;
}

void MessageParser::begin_call() {
  state_ = State::kCall;
  scan_ = {};
}

bool MessageParser::read_call(Message& message) {
  bool closed = false;
  while (!closed && scan_.at < pending_.size() && (scan_.depth > 0 || scan_.at < kLongestHeading)) {
    const char c = pending_[scan_.at++];
    if (scan_.quoted) {
      scan_.quoted = scan_.escaped || c != '"';
      scan_.escaped = !scan_.escaped && c == '\\';
    } else if (c == '{') {
      if (scan_.depth++ == 0) scan_.object = scan_.at - 1;
    } else if (scan_.depth > 0) {
      scan_.quoted = c == '"';
      closed = c == '}' && --scan_.depth == 0;
    }
  }
  if (!closed && !at_end_ && scan_.at == pending_.size()) return false;

  if (std::optional<ToolCall> call = closed ? parse_call() : std::nullopt) {
    if (!called_ || !syntax_.one_call) message.calls.push_back(std::move(*call));
    called_ = true;
    pending_.erase(0, scan_.at);
    state_ = State::kAfterCall;
  } else {
    // Another opener may lie before the object, so then only this one's first byte is spent.
    const bool has_object = closed || scan_.depth > 0;
    const size_t spent = has_object && pending_.find('<', 1) > scan_.object ? scan_.at : 1;
    message.content += std::exchange(space_, {}).append(pending_, 0, spent);
    pending_.erase(0, spent);
    state_ = State::kAnswer;
  }
  return true;
}

std::optional<ToolCall> MessageParser::parse_call() const {
  const std::string_view text = std::string_view(pending_).substr(0, scan_.at);
  const std::string_view heading = after_openers(text.substr(0, scan_.object), *syntax_.format);
  const std::string_view source = text.substr(scan_.object);
  try {
    const Json object = parse_body(source);
    if (const size_t at = heading.find(kNameSeparator); at != kNowhere) {
      std::string_view name = first_word(heading.substr(at + kNameSeparator.size()));
      if (name.empty()) name = first_word(heading.substr(0, at));
      if (name.empty()) return {};
      return ToolCall{std::string(name), std::string(source)};
    }
    const Field call(object);
    const std::string name = call["name"].text();
    const bool is_offered = std::ranges::find(syntax_.tools, name) != syntax_.tools.end();
    if (!heading.empty() || (scan_.object == 0 && !is_offered)) return {};
    const Field arguments = call["arguments"] ? call["arguments"] : call["parameters"];
    if (!arguments) return ToolCall{name, "{}"};
    return ToolCall{name, dump(arguments.json().is_string() ? parse_body(arguments.text()) : arguments.object())};
  } catch (const ApiError&) {
    return {};
  }
}

bool MessageParser::read_after_call() {
  if (!hold_space()) return false;
  for (const std::string_view closer : syntax_.format->closers) {
    if (may_become(closer)) return false;
    if (!pending_.starts_with(closer)) continue;
    pending_.erase(0, closer.size());
    space_.clear();
    return true;
  }
  state_ = State::kBeforeAnswer;
  return true;
}

}  // namespace treadle::serve
