#include <algorithm>

#include "lower/passes.h"

namespace treadle::lower {
namespace {

using ir::Expr;
using ir::Loop;
using ir::LoopKind;

// Neighbours under one condition share it, so that their accesses can merge.
void append_when(ir::Body& into, const Expr& condition, ir::Body body) {
  if (is_false(condition) || body.empty()) return;
  ir::Body* target = is_true(condition) ? &into : nullptr;
  auto* last = into.empty() ? nullptr : into.back().as<ir::When>();
  if (target == nullptr && last != nullptr && same(last->condition, condition)) {
    const std::set<std::string> written = buffers_written(into.back());
    const auto is_stale = [&](const Expr& load) { return written.contains(load->name); };
    if (std::ranges::none_of(loads_in(condition), is_stale)) target = &last->body;
  }
  if (target == nullptr) {
    into.push_back({ir::When{condition, std::move(body)}});
  } else {
    std::ranges::move(body, std::back_inserter(*target));
  }
}

class Binder {
 public:
  explicit Binder(Expr thread) : thread_(std::move(thread)) {}

  // `index` counts this nest's groups.
  ir::Body bind_nest(const ir::Statement& nest, const ir::Nest& groups, Expr index) {
    for (size_t i = groups.size(); i-- > 0;) {
      values_[groups[i]->name()] = i == 0 ? min(index, groups[i]->variable->bounds.high) : index % groups[i]->extent;
      index = index / groups[i]->extent;
    }
    ir::Body body;
    bind(nest, body);
    return body;
  }

 private:
  void bind(const ir::Body& body, ir::Body& into) {
    for (const ir::Statement& statement : body) bind(statement, into);
  }

  void bind(const ir::Statement& statement, ir::Body& into) {
    if (const auto* loop = statement.as<Loop>()) return bind(*loop, into);
    if (const auto* when = statement.as<ir::When>()) {
      const Expr condition = substitute(when->condition, values_);
      ir::Body body;
      if (!is_false(condition)) bind(when->body, body);
      return append_when(into, condition, std::move(body));
    }
    into.push_back(statement);
    replace_exprs(into.back(), [&](const Expr& expr) { return substitute(expr, values_); });
  }

  void bind(const Loop& loop, ir::Body& into) {
    if (loop.kind == LoopKind::kGroup) return bind(loop.body, into);
    const Expr extent = substitute(loop.extent, values_);
    if (loop.kind == LoopKind::kThread) {
      values_[loop.name()] = thread_ / loop.thread_stride % extent;
      bind(loop.body, into);
    } else if (loop.kind == LoopKind::kUnrolled || (as_integer(extent) == 1 && loop.loads_ahead == 0)) {
      for (int64_t turn = 0; turn < extent->integer; ++turn) {
        values_[loop.name()] = turn;
        bind(loop.body, into);
      }
    } else {
      Loop kept{.variable = loop.variable, .extent = extent, .kind = loop.kind, .loads_ahead = loop.loads_ahead};
      bind(loop.body, kept.body);
      // What later passes load ahead of it is then loaded only if it has a turn.
      if (!kept.body.empty()) append_when(into, 0 < extent, {{std::move(kept)}});
    }
    values_.erase(loop.name());
  }

  Expr thread_;
  ir::Bindings values_;
};

ir::Nest group_loops(const ir::Statement& nest) {
  ir::Nest loops;
  for (const Loop* loop = nest.as<Loop>(); loop != nullptr && loop->kind == LoopKind::kGroup;
       loop = loop->body[0].as<Loop>()) {
    loops.push_back(loop);
  }
  return loops;
}

Expr group_count(const ir::Nest& loops) {
  Expr count = 1;
  for (const Loop* loop : loops) count = count * loop->extent;
  return count;
}

}  // namespace

void bind_loops(ir::Kernel& kernel) {
  kernel.groups = 0;
  for (const ir::Statement& nest : kernel.body) kernel.groups = kernel.groups + group_count(group_loops(nest));
  const Expr group = ir::variable(ir::kGroupId, {0, kernel.groups->bounds.high - 1});
  ir::Body body;
  Expr first = 0;
  for (const ir::Statement& nest : kernel.body) {
    const ir::Nest loops = group_loops(nest);
    const Expr count = group_count(loops);
    const Expr mine = (first <= group) & (&nest == &kernel.body.back() ? ir::boolean(true) : group < first + count);
    const Expr index = min(max(group - first, 0), count->bounds.high - 1);
    append_when(body, mine, Binder(thread_id(kernel)).bind_nest(nest, loops, index));
    first = first + count;
  }
  kernel.body = std::move(body);
}

}  // namespace treadle::lower
