#include "runtime/text/json/constraint.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/error.h"

namespace treadle::runtime {
namespace {

// Counts and digits make states without end, so the old ones are dropped now and then.
constexpr size_t kMaxStates = 2048;
constexpr size_t kMaxStacks = 32768;
// Other requests wait while the tokens are judged.
constexpr size_t kMaxStepsForToken = 1'000'000;

}  // namespace

JsonConstraint::JsonConstraint(const TokenIndex& index, const JsonSchema& schema, const ReasoningMarks& marks,
                               bool may_stop)
    : index_(index), may_stop_(may_stop), stacks_(schema, marks) {
  for (const std::string& mark : {marks.open, marks.close}) {
    const std::vector<Token> tokens = index.tokenizer.encode(mark);
    if (tokens.size() == 1 && tokens[0] < std::ssize(index.plain_lengths) && index.tokenizer.bytes(tokens[0]).empty()) {
      special_marks_[tokens[0]] = mark;
    }
  }
  restart({stacks_.start()});
}

void JsonConstraint::restart(Stacks stacks) {
  stacks_.keep_only(stacks);
  numbers_.clear();
  states_.clear();
  moves_.clear();
  intern({});
  state_ = intern(std::move(stacks));
  allowed_in_ = kUnknown;
}

JsonConstraint::State JsonConstraint::intern(Stacks stacks) {
  std::ranges::sort(stacks);
  stacks.erase(std::unique(stacks.begin(), stacks.end()), stacks.end());
  // Nested choices can multiply the readings. Any of them can be completed, so dropping some only narrows the choice.
  // A number that may have ended has two, and the one that goes on after it has the lower number.
  if (stacks.size() > kMaxJsonReadings) stacks.resize(kMaxJsonReadings);
  const auto [entry, added] = numbers_.try_emplace(std::move(stacks), states_.size());
  if (added) {
    states_.push_back(&entry->first);
    moves_.emplace_back().fill(kUnknown);
  }
  return entry->second;
}

JsonConstraint::State JsonConstraint::find_move(State from, uint8_t byte) {
  steps_ += states_[from]->size();
  if (steps_ > kMaxStepsForToken)
    fail("too many of the schema's choices fit this text at once; use fewer, or fewer patterns");
  Stacks next;
  for (const JsonStacks::Stack stack : *states_[from]) stacks_.step(stack, byte, next);
  const State to = next.empty() ? kDead : intern(std::move(next));
  return moves_[from][byte] = to;
}

JsonConstraint::State JsonConstraint::move(State from, std::string_view bytes) {
  for (const char byte : bytes) from = move(from, static_cast<uint8_t>(byte));
  return from;
}

bool JsonConstraint::is_whole() const { return states_[state_]->front() == JsonStacks::kComplete; }

bool JsonConstraint::finished() {
  if (!is_whole()) return false;
  // Only a number can be whole and go on.
  return std::ranges::all_of(std::string_view("0123456789.eE"),
                             [&](uint8_t byte) { return move(state_, byte) == kDead; });
}

bool JsonConstraint::allow_plain_tokens() {
  constexpr int kLongest = TokenIndex::kMaxBytes;
  int room = 0;
  bool only_strings = true;
  for (const JsonStacks::Stack stack : *states_[state_]) {
    const std::optional<int> own = stacks_.string_room(stack);
    only_strings = only_strings && own;
    room = std::clamp(own.value_or(0), room, kLongest);
  }
  if (room < kLongest && !only_strings) return false;
  std::ranges::transform(index_.plain_lengths, allowed_.begin(),
                         [most = static_cast<uint8_t>(room)](uint8_t length) { return length <= most; });
  return true;
}

void JsonConstraint::walk(std::span<const TokenIndex::Node> trie) {
  std::array<State, TokenIndex::kMaxBytes + 1> path{state_};
  for (size_t at = 0; at < trie.size();) {
    const TokenIndex::Node& node = trie[at];
    const State next = path[node.depth + 1] = move(path[node.depth], node.byte);
    if (next != kDead && node.token >= 0) allowed_[node.token] = 1;
    at = next == kDead ? node.end : at + 1;
  }
}

std::span<const uint8_t> JsonConstraint::allowed() {
  if (allowed_in_ == state_) return allowed_;
  allowed_.assign(index_.plain_lengths.size(), 0);
  walk(allow_plain_tokens() ? index_.not_plain : index_.all);
  if (std::ranges::all_of(*states_[state_], [&](JsonStacks::Stack stack) { return stacks_.is_before_json(stack); })) {
    for (const auto& [token, mark] : special_marks_) allowed_[token] = move(state_, mark) != kDead ? 1 : 0;
  }
  if (may_stop_ && is_whole()) {
    for (const Token token : index_.stop_tokens) allowed_[token] = 1;
  }
  if (std::memchr(allowed_.data(), 1, allowed_.size()) == nullptr) {
    fail("this model has no token for the text that the schema demands next; change the schema's names or constants");
  }
  allowed_in_ = state_;
  return allowed_;
}

void JsonConstraint::accept(Token token) {
  if (std::ranges::find(index_.stop_tokens, token) != index_.stop_tokens.end()) return;
  const auto mark = special_marks_.find(token);
  const State next = move(state_, mark == special_marks_.end() ? index_.tokenizer.bytes(token) : mark->second);
  if (next == kDead) fail("token ", token, " does not fit the schema here");
  state_ = next;
  steps_ = 0;
  if (states_.size() > kMaxStates || stacks_.size() > kMaxStacks) restart(*states_[state_]);
}

}  // namespace treadle::runtime
