// Finding things in a kernel, and the questions that primitives ask before they change it.
#pragma once

#include <functional>

#include "ir/definition.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace treadle::schedule {

// Where a statement is. Any edit of the kernel may make it stale.
struct Site {
  ir::Body* body = nullptr;
  size_t index = 0;
  std::vector<ir::Loop*> nest;  // the loops around it, outermost first

  ir::Statement& statement() const { return (*body)[index]; }
  ir::Loop& loop() const { return std::get<ir::Loop>(statement().node); }
  ir::Block& block() const { return std::get<ir::Block>(statement().node); }
  void insert_before(ir::Statement statement);
  void insert_after(ir::Statement statement) const;
  void erase() const;
  // Declares a buffer that lives as long as the statements of this body.
  void declare(ir::Kernel& kernel, ir::Buffer buffer) const;
};

Site find_loop(ir::Kernel& kernel, const Name& loop);
Site find_block(ir::Kernel& kernel, const Name& block);
// The nest of a block that no loop primitive has touched, with its Definition. `primitive` is named in the error.
std::pair<Site, ir::Definition> find_definition(ir::Kernel& kernel, const Name& block, std::string_view primitive);

void for_each_block(ir::Body& body, const std::function<void(ir::Block&)>& action);
std::set<Name> loops_in(const ir::Body& body);
// Whether no turn touches what another writes, or, for a reduction loop, only by adding to the reduction.
bool has_independent_turns(const ir::Loop& loop);
void remove_buffer(ir::Kernel& kernel, const Name& buffer);

// Hands out names that nothing in the kernel has.
class FreshNames {
 public:
  explicit FreshNames(const ir::Kernel& kernel);
  Name operator()(const Name& wanted);

 private:
  std::set<Name> taken_;
};

// Serial loops with the extents of `loops`, named for `block`. `bindings` gains the new variable of each old one.
std::vector<ir::Loop> copy_loops(std::span<const ir::Loop> loops, const Name& block, FreshNames& fresh,
                                 ir::Bindings& bindings);
std::vector<int64_t> shape_of(std::span<const ir::Loop> loops);

}  // namespace treadle::schedule
