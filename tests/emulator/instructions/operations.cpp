#include "emulator/instructions/operations.h"

#include "emulator/statement.h"
#include "support/error.h"

namespace treadle::emulator {

Operations::Operations() {
  add_integer_operations(*this);
  add_scalar_operations(*this);
  add_float_operations(*this);
}

void Operations::add_accumulating(std::string_view names) {
  last_.accumulates = true;
  insert(names, last_);
}

const Operation* Operations::find(const std::string& name) const {
  const auto row = rows_.find(name);
  return row == rows_.end() ? nullptr : &row->second;
}

void Operations::insert(std::string_view names, Operation operation) {
  last_ = operation;
  for (const std::string_view pattern : split(names, " ")) {
    const size_t mark = pattern.find('#');
    const bool plain = mark == std::string_view::npos;
    for (const std::string_view suffix : plain ? std::vector{pattern} : split(suffixes_, " ")) {
      const std::string name = plain ? cat(pattern) : cat(pattern.substr(0, mark), suffix, pattern.substr(mark + 1));
      if (!rows_.emplace(name, operation).second) fail(name, " has two rows in the table of operations");
    }
  }
}

}  // namespace treadle::emulator
