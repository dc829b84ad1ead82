// A conversation with a model. Each turn computes only the tokens that the cache does not hold yet.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/llm/engine.h"
#include "runtime/text/chat_template.h"

namespace treadle::runtime {

struct ChatTurn {
  std::string user;
  std::string assistant;
};

struct ChatStats {
  Usage last;
  Usage total;
  int replies = 0;
  int dropped_turns = 0;
  int context_used = 0;  // tokens, at the end of the last reply
};

// The engine outlives it.
class Chat {
 public:
  // An empty `system` leaves the system message to the template. `notice` hears when old turns are dropped.
  // Throws if the model has no tokenizer or no chat template.
  explicit Chat(Engine& engine, std::string system = {}, Notice notice = {});
  Chat(const Chat&) = delete;
  Chat& operator=(const Chat&) = delete;

  // Drops the oldest turns first if the context has too little room for a reply. An interrupted reply is kept as far
  // as it got. One that fails, or is interrupted before its first token, leaves the conversation as it was.
  Completion reply(std::string_view message, const GenerateOptions& options);
  // Forgets the turns and the statistics, but not the system message.
  void reset();
  // Replaces the system message and the turns. The statistics stay.
  void set_history(std::string system, std::vector<ChatTurn> turns);

  std::span<const ChatTurn> turns() const { return turns_; }
  const ChatStats& stats() const { return stats_; }

 private:
  std::vector<Token> render(size_t first_turn, std::string_view message) const;

  Engine& engine_;
  ChatTemplate template_;
  std::string system_;
  Notice notice_;
  std::vector<ChatTurn> turns_;
  ChatStats stats_;
};

}  // namespace treadle::runtime
