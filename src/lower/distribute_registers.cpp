#include <algorithm>

#include "ir/linear.h"
#include "lower/passes.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::lower {
namespace {

using ir::Digit;
using ir::Expr;
using ir::Loop;

struct Access {
  std::string block;
  std::vector<Expr> indices;
  bool writes = false;
  ir::Nest threads;  // the thread loops between the buffer's home and the block
};

std::map<std::string, std::vector<Access>> register_accesses(const ir::Kernel& kernel) {
  std::map<std::string, std::vector<Access>> accesses;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    const auto* block = statement.as<ir::Block>();
    if (block == nullptr) return;
    const auto note = [&](const std::string& buffer, const std::vector<Expr>& indices, bool writes) {
      const ir::Scope scope = kernel.buffer(buffer).scope;
      Access access{block->name, indices, writes};
      for (const Loop* loop : nest) {
        if (loop->kind == ir::LoopKind::kThread && loop->extent->integer > 1) access.threads.push_back(loop);
        if (std::ranges::count(loop->locals, buffer) == 0) continue;
        if (scope == ir::Scope::kShared && !access.threads.empty()) {
          fail("buffer ", buffer, " is shared, but lives inside the thread loop ", access.threads[0]->name());
        }
        access.threads.clear();
      }
      if (scope == ir::Scope::kRegister) accesses[buffer].push_back(std::move(access));
    };
    for (const ir::Assignment& assignment : block->assignments) note(assignment.buffer, assignment.indices, true);
    for_each_expr(statement, [&](const Expr& expr) {
      for (const Expr& load : loads_in(expr)) note(load->name, load->args, false);
    });
  });
  return accesses;
}

// Each thread loop that is a digit of an index names a thread. The digits around them are registers.
ir::Layout layout_of(const ir::Buffer& buffer, const Access& write) {
  ir::Layout layout;
  for (int d = 0; d < std::ssize(buffer.shape); ++d) {
    std::vector<Digit> owners;
    for (const Loop* loop : write.threads) {
      const auto stride = stride_in(write.indices[d], loop->name());
      if (stride > 0) owners.push_back({d, *stride, loop->extent->integer, loop->thread_stride});
    }
    std::ranges::sort(owners, {}, &Digit::stride);
    std::vector<Digit> digits;
    int64_t reach = 1;
    for (const Digit& owner : owners) {
      if (owner.stride % reach != 0) {
        fail("block ", write.block, " spreads ", buffer.name,
             " over threads in a way that no layout describes; make it shared");
      }
      if (owner.stride > reach) digits.push_back({d, reach, owner.stride / reach});
      digits.push_back(owner);
      reach = owner.stride * owner.extent;
    }
    if (reach < buffer.shape[d] || digits.empty()) digits.push_back({d, reach, ceil_div(buffer.shape[d], reach)});
    layout.digits.insert(layout.digits.end(), digits.rbegin(), digits.rend());
  }
  layout.check_covers(buffer.shape);
  return layout;
}

void check_ownership(const ir::Buffer& buffer, const Access& access, const Expr& thread) {
  ir::Bindings ids;
  for (const Loop* loop : access.threads) ids[loop->name()] = thread / loop->thread_stride % loop->extent;
  int64_t owner_bits = 0;
  for (const Digit& digit : buffer.layout.digits) {
    if (digit.thread_stride == 0) continue;
    owner_bits |= (digit.extent - 1) * digit.thread_stride;
    const Expr owner = substitute(buffer.layout.digit_of(digit, access.indices), ids);
    if (!same(owner, thread / digit.thread_stride % digit.extent)) {
      fail("block ", access.block, " touches registers of ", buffer.name, " that another thread holds; make it shared");
    }
  }
  // The other threads keep copies, which must stay equal.
  for (const Loop* loop : access.writes ? access.threads : ir::Nest()) {
    if (loop->reduces != access.block && ((loop->extent->integer - 1) * loop->thread_stride & ~owner_bits) != 0) {
      fail("loop ", loop->name(), " spreads ", buffer.name,
           " over threads in a way that no layout describes; make it shared");
    }
  }
}

void check_undistributed(const ir::Kernel& kernel) {
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (std::ranges::any_of(buffer.layout.digits, [](const Digit& d) { return d.thread_stride != 0 && d.extent > 1; }))
      fail("the layout of buffer ", buffer.name, " spreads it over threads, but no loop is bound to them");
  }
}

}  // namespace

void distribute_registers(ir::Kernel& kernel, const target::Target& target) {
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    const auto* loop = statement.as<Loop>();
    if (loop == nullptr) return;
    if (loop->kind == (target.is_gpu() ? ir::LoopKind::kVector : ir::LoopKind::kThread)) {
      fail("loop ", loop->name(), " is bound to ", target.is_gpu() ? "a vector" : "threads", ", which ", target.name,
           " lacks");
    }
    if (loop->kind != ir::LoopKind::kThread) return;
    const int64_t reach = loop->thread_stride * loop->extent->integer;
    if (reach > target.max_threads)
      fail("loop ", loop->name(), " needs ", reach, " threads; ", target.name, " has ", target.max_threads);
    kernel.threads = std::max(kernel.threads, static_cast<int>(reach));
  });
  if (kernel.threads == 1) return check_undistributed(kernel);
  kernel.threads = std::max(kernel.threads, target.subgroup_size);
  for (const auto& [name, accesses] : register_accesses(kernel)) {
    ir::Buffer& buffer = kernel.buffer(name);
    const auto write = std::ranges::find(accesses, true, &Access::writes);
    if (buffer.layout.digits.empty() && write != accesses.end()) buffer.layout = layout_of(buffer, *write);
    for (const Access& access : accesses) check_ownership(buffer, access, thread_id(kernel));
  }
}

}  // namespace treadle::lower
