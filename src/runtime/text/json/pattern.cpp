#include "runtime/text/json/pattern.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/text/json/pattern_syntax.h"
#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

using Kind = PatternTree::Kind;

// Thompson's construction, for several expressions side by side.
class Nondeterministic {
 public:
  Nondeterministic(std::span<const std::string> expressions, Effort& effort) : effort_(effort) {
    const PatternTree anything{.kind = Kind::kRepeat, .children = {{Kind::kCharacter, all_characters()}}};
    for (const std::string& expression : expressions) {
      effort.spend(expression.size() * 8);
      goals_.push_back(add({}));
      starts_.push_back(emit({.children = {anything, parse_pattern(expression), anything}}, goals_.back()));
    }
    visited_.resize(nodes_.size());
  }

  const std::vector<int>& starts() const { return starts_; }

  bool accepts(const std::vector<int>& from, bool at_start) {
    reach(from, at_start, true);
    return std::ranges::all_of(goals_, [&](int goal) { return visited_[goal] == visit_; });
  }

  // Calls `visit(first, last, nodes)` for each range of characters that leads somewhere, in order.
  template <typename Visit>
  void for_each_move(const std::vector<int>& from, bool at_start, const Visit& visit) {
    const std::vector<int> readers = reach(from, at_start, false);
    std::map<char32_t, std::vector<int>> moves;  // each holds until the next
    for (const int node : readers) {
      for (const auto [first, last] : nodes_[node].characters) {
        effort_.spend(2);
        moves.try_emplace(first);
        moves.try_emplace(last + 1);
      }
    }
    for (const int node : readers) {
      for (const auto [first, last] : nodes_[node].characters) {
        for (auto move = moves.find(first); move->first <= last; ++move) {
          effort_.spend(2);
          move->second.push_back(nodes_[node].next[0]);
        }
      }
    }
    for (auto move = moves.begin(); move != moves.end(); ++move) {
      std::vector<int>& to = move->second;
      std::ranges::sort(to);
      to.erase(std::unique(to.begin(), to.end()), to.end());
      if (!to.empty()) visit(move->first, std::next(move)->first - 1, std::move(to));
    }
  }

 private:
  struct Node {
    Kind kind = Kind::kChoice;
    std::vector<int> next;
    CharacterSet characters;
  };

  int add(Node node) {
    effort_.spend(64 + node.characters.size());
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  // The node that matches `tree` and goes on to `next`.
  int emit(const PatternTree& tree, int next) {
    effort_.spend(1);
    if (tree.kind == Kind::kSequence) {
      for (auto child = tree.children.rbegin(); child != tree.children.rend(); ++child) next = emit(*child, next);
      return next;
    }
    if (tree.kind == Kind::kChoice) {
      Node choice;
      for (const PatternTree& child : tree.children) choice.next.push_back(emit(child, next));
      return add(std::move(choice));
    }
    if (tree.kind != Kind::kRepeat) return add({tree.kind, {next}, tree.characters});
    int start = next;
    if (tree.most == INT_MAX) {
      start = add({.next = {next}});
      const int body = emit(tree.children[0], start);
      nodes_[start].next.push_back(body);
    } else {
      for (int i = tree.least; i < tree.most; ++i) start = add({.next = {next, emit(tree.children[0], start)}});
    }
    for (int i = 0; i < tree.least; ++i) start = emit(tree.children[0], start);
    return start;
  }

  // Visits what is reached with no character, and returns the nodes there that read one.
  std::vector<int> reach(std::vector<int> pending, bool at_start, bool at_end) {
    ++visit_;
    std::vector<int> readers;
    while (!pending.empty()) {
      effort_.spend(1);
      const int index = pending.back();
      pending.pop_back();
      if (std::exchange(visited_[index], visit_) == visit_) continue;
      const Node& node = nodes_[index];
      if (node.kind == Kind::kCharacter) {
        readers.push_back(index);
      } else if (node.kind == Kind::kChoice || (node.kind == Kind::kStart ? at_start : at_end)) {
        pending.insert(pending.end(), node.next.begin(), node.next.end());
      }
    }
    return readers;
  }

  Effort& effort_;
  std::vector<Node> nodes_;
  std::vector<int> starts_, goals_;
  std::vector<int> visited_;
  int visit_ = 0;
};

void measure_distances(std::vector<Pattern::State>& states) {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> queue;
  for (int from = 0; from < std::ssize(states); ++from) {
    for (const Pattern::Edge& edge : states[from].edges) sources[edge.to].push_back(from);
    if (states[from].distance == 0) queue.push_back(from);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int from : sources[queue[i]]) {
      if (states[from].distance != Pattern::kNever) continue;
      states[from].distance = states[queue[i]].distance + 1;
      queue.push_back(from);
    }
  }
  for (Pattern::State& state : states) {
    std::erase_if(state.edges, [&](const Pattern::Edge& edge) { return states[edge.to].distance == Pattern::kNever; });
  }
}

}  // namespace

bool Pattern::matches(std::string_view text) const {
  const State* state = states.data();
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    const auto edge = std::ranges::lower_bound(state->edges, character.code, {}, &Edge::last);
    if (edge == state->edges.end() || edge->first > character.code) return false;
    state = &states[edge->to];
    text.remove_prefix(character.size);
  }
  return state->distance == 0;
}

Pattern compile_pattern(std::span<const std::string> expressions, int min_length, Effort& effort) {
  Nondeterministic nodes(expressions, effort);
  // A state is a set of nodes, and the length so far while that matters.
  using Key = std::pair<std::vector<int>, int>;
  std::map<Key, int> numbers;
  std::vector<const Key*> keys;
  const auto number = [&](Key key) {
    effort.spend(8 + key.first.size());
    const auto [entry, added] = numbers.emplace(std::move(key), keys.size());
    if (added) keys.push_back(&entry->first);
    return entry->second;
  };
  number({nodes.starts(), 0});

  Pattern pattern;
  while (pattern.states.size() < keys.size()) {
    const std::vector<int>& from = keys[pattern.states.size()]->first;
    const int length = keys[pattern.states.size()]->second;
    Pattern::State& state = pattern.states.emplace_back();
    if (length >= min_length && nodes.accepts(from, length == 0)) state.distance = 0;
    nodes.for_each_move(from, length == 0, [&](char32_t first, char32_t last, std::vector<int> to) {
      state.edges.push_back({first, last, number({std::move(to), std::min(length + 1, std::max(min_length, 1))})});
    });
  }
  measure_distances(pattern.states);
  return pattern;
}

std::optional<std::string> format_expression(std::string_view format) {
  const std::string leap_year = R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = cat(R"(([1-9]\d{3}-)", day, '|', leap_year, "-02-29)");
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = cat(minute, R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])", minute, ')');
  const std::string hours = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D))";
  const std::string host = R"(([a-z0-9]{1,20}(-[a-z0-9]{1,20}){0,2}\.){1,3}[a-z]{2,12})";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/-]|%[0-9A-F]{2})*)";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::map<std::string_view, std::string> formats = {
      {"date", date},
      {"time", time},
      {"date-time", cat(date, 'T', time)},
      {"duration", cat(R"(P(\d{1,4}W|)", hours, '|', days, '(', hours, ")?)")},
      {"hostname", host},
      {"email", cat("[A-Za-z0-9]{1,20}([._+-][A-Za-z0-9]{1,20}){0,2}@", host)},
      {"uri", cat("https?://", host, R"((:[1-9]\d{0,3})?(/)", path, R"()?(\?)", path, ")?(#", path, ")?")},
      {"ipv4", cat(octet, R"((\.)", octet, "){3}")},
      {"ipv6", "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}"},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"}};
  if (const auto found = formats.find(format); found != formats.end()) return cat('^', found->second, '$');
  for (const std::string_view hint : {"password", "binary", "path", "int32", "int64", "float", "double"}) {
    if (format == hint) return "";
  }
  return {};
}

}  // namespace treadle::runtime
