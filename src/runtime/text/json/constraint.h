// Tells which tokens keep one text on its way to JSON that fits a schema.
//
// A state is the set of stacks that the text may have led to. States and their moves are made when first needed, so
// judging a token is mostly a lookup for each byte.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/text/json/stacks.h"
#include "runtime/text/json/token_index.h"

namespace treadle::runtime {

// The index outlives it.
class JsonConstraint {
 public:
  // With `may_stop`, a stop token is allowed where the JSON is whole but could go on, as after a number.
  JsonConstraint(const TokenIndex& index, const JsonSchema& schema, const ReasoningMarks& marks, bool may_stop);

  // For each token, 1 if it may come next and otherwise 0. Throws if none may.
  std::span<const uint8_t> allowed();
  // `token` was allowed.
  void accept(Token token);
  // Whether the JSON is whole and nothing can follow.
  bool finished();

 private:
  using State = int32_t;
  using Stacks = std::vector<JsonStacks::Stack>;
  static constexpr State kDead = 0;
  static constexpr State kUnknown = -1;

  // Forgets every other state.
  void restart(Stacks stacks);
  State intern(Stacks stacks);
  State find_move(State from, uint8_t byte);
  State move(State from, uint8_t byte) {
    const State to = moves_[from][byte];
    return to == kUnknown ? find_move(from, byte) : to;
  }
  State move(State from, std::string_view bytes);
  bool is_whole() const;
  // Returns false if the state is not one where only their lengths matter.
  bool allow_plain_tokens();
  void walk(std::span<const TokenIndex::Node> trie);

  const TokenIndex& index_;
  bool may_stop_;
  JsonStacks stacks_;
  std::map<Token, std::string> special_marks_;  // a special token has no bytes of its own
  std::map<Stacks, State> numbers_;
  std::vector<const Stacks*> states_;
  std::vector<std::array<State, 256>> moves_;
  State state_ = kDead;
  std::vector<uint8_t> allowed_;
  State allowed_in_ = kUnknown;
  size_t steps_ = 0;  // of stacks, since the last token
};

}  // namespace treadle::runtime
