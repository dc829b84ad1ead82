// Each family of instructions turns a statement into what it does to a wave, or gives no action if it is not its own.
#pragma once

#include <functional>
#include <span>

#include "emulator/processor.h"
#include "emulator/statement.h"
#include "emulator/wave.h"

namespace treadle::emulator {

using Action = std::function<void(Wave&)>;

struct Effect {
  Action action;
  Queue queue = Queue::kNone;  // that it counts in
  bool loads = false;          // into its first operand
};

// A family adds to the statement any register that it uses without naming, so that waits for it are checked too.
Effect decode_control(Statement& statement, const Processor& processor);
Effect decode_access(Statement& statement, const Processor& processor);
Effect decode_cross_lane(Statement& statement, const Processor& processor);
Effect decode_matrix(Statement& statement, const Processor& processor);
// One statement, or the two of a dual issue.
Effect decode_arithmetic(std::span<Statement> statements, const Processor& processor);

// Whether `name` is one of the words of `names`, which are the spellings of one instruction in different generations.
inline bool is_one_of(std::string_view name, std::string_view names) {
  for (size_t at = names.find(name); at != std::string_view::npos; at = names.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) return true;
  }
  return false;
}

}  // namespace treadle::emulator
