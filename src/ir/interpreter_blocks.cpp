// Runs algorithms and scheduled kernels: every loop in order, whatever its kind.
#include <algorithm>

#include "ir/interpreter_tensor.h"
#include "ir/rewrite.h"
#include "support/error.h"

namespace treadle::ir::interpreter {
namespace {

// What sets the initial values of `block`: the spatial loops of `statement` that lead to it, around a block of plain
// assignments. Empty if the block is not in `statement`, or has no initial values.
Body initializer(const Statement& statement, const std::string& block, std::vector<std::string> reduction_loops) {
  if (const auto* loop = statement.as<Loop>()) {
    if (loop->reduces == block) reduction_loops.push_back(loop->name());
    for (const Statement& inner : loop->body) {
      Body nest = initializer(inner, block, reduction_loops);
      if (nest.empty()) continue;
      if (loop->reduces == block) return nest;
      return {{Loop{.variable = loop->variable, .extent = loop->extent, .kind = loop->kind, .body = std::move(nest)}}};
    }
    return {};
  }
  const Block& reduction = *statement.as<Block>();
  if (reduction.name != block) return {};
  Block setter{cat(block, " (initial values)")};
  for (const Expr& condition : conjuncts_of(reduction.guard)) {
    const auto is_used = [&](const std::string& variable) { return uses(condition, variable); };
    if (std::ranges::none_of(reduction_loops, is_used)) setter.guard = setter.guard & condition;
  }
  for (const Assignment& assignment : reduction.assignments) {
    if (assignment.initial) setter.assignments.push_back({assignment.buffer, assignment.indices, assignment.initial});
  }
  return setter.assignments.empty() ? Body{} : Body{{std::move(setter)}};
}

// Puts each block's initializer before its outermost reduction loop, or before the block if it has none.
// `started` lists the blocks that have a reduction loop around `body`.
Body with_initializers(const Body& body, std::vector<std::string>& started) {
  Body result;
  for (Statement statement : body) {
    auto* loop = statement.as<Loop>();
    const std::string block = loop != nullptr ? loop->reduces : statement.as<Block>()->name;
    if (!block.empty() && std::ranges::count(started, block) == 0) {
      for (Statement& nest : initializer(statement, block, {})) result.push_back(std::move(nest));
    }
    if (loop != nullptr) {
      started.push_back(block);
      loop->body = with_initializers(loop->body, started);
      started.pop_back();
    }
    result.push_back(std::move(statement));
  }
  return result;
}

class BlockRunner {
 public:
  BlockRunner(const Kernel& kernel, Arguments arguments, std::span<const int32_t> scalars)
      : kernel_(kernel), program_(kernel), variables_(scalars.begin(), scalars.end()) {
    variables_.resize(program_.variable_count());
    for (const Buffer& buffer : kernel.buffers) tensors_.emplace_back(buffer, arguments, clock_);
  }

  void run() {
    try {
      run(program_.body());
    } catch (const Error& error) {
      fail("kernel ", kernel_.name, ", ", position(), ": ", error.what());
    }
  }

 private:
  std::string position() const {
    std::vector<std::string> turns;
    for (const Action* action : std::span(path_).first(path_.size() - 1)) {
      turns.push_back(cat(action->statement->as<Loop>()->name(), " = ", variables_[action->variable]));
    }
    const Statement& last = *path_.back()->statement;
    return cat(last.as<Loop>() != nullptr ? "loop " + last.as<Loop>()->name() : "block " + last.as<Block>()->name,
               turns.empty() ? "" : " at ", join(turns));
  }

  void run(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      path_.push_back(&action);
      if (const auto* loop = action.statement->as<Loop>()) {
        run(*loop, action);
      } else {
        run(*action.statement->as<Block>(), action);
      }
      path_.pop_back();
    }
  }

  void run(const Loop& loop, const Action& action) {
    const int64_t extent = control(action, "the extent");
    const bool groups = loop.kind == LoopKind::kGroup;
    if (groups) clock_.running.push_back({.started = ++clock_.now});
    for (int64_t turn = 0; turn < extent; ++turn) {
      variables_[action.variable] = turn;
      if (groups || !action.buffers.empty()) ++clock_.now;
      if (groups) clock_.running.back().turn_started = clock_.now;
      for (const size_t local : action.buffers) tensors_[local].renew();
      run(action.body);
    }
    if (groups) clock_.running.pop_back();
  }

  void run(const Block& block, const Action& action) {
    if (control(action, "the guard") == 0) return;
    compute(action.operands);
    auto result = action.operands.results.begin();
    for (size_t i = 0; i < block.assignments.size(); ++i) {
      const Assignment& assignment = block.assignments[i];
      Tensor& tensor = tensors_[action.buffers[i]];
      indices_.resize(assignment.indices.size());
      for (int64_t& index : indices_) index = defined_integer(row_[*result++], "the index of a store");
      Value value = row_[*result++];
      if (assignment.reducer != Reducer::kNone) {
        value = reduce(assignment.reducer, assignment.value->type, tensor.read(indices_), value);
      }
      tensor.write(indices_, value);
    }
  }

  int64_t control(const Action& action, const char* role) {
    compute(action.control);
    return defined_integer(row_[action.control.results[0]], role);
  }

  void compute(const Formula& formula) {
    if (row_.size() < formula.steps.size()) row_.resize(formula.steps.size());
    Value* value = row_.data();
    for (const Step& step : formula.steps) {
      *value++ = step.expr->op == Op::kLoad ? load(step) : calculator_.run(step, row_.data(), variables_.data());
    }
  }

  Value load(const Step& step) {
    indices_.clear();
    for (const size_t operand : step.operands) {
      if (row_[operand].poison != 0) return kPoison;
      indices_.push_back(row_[operand].scalar.integer);
    }
    return tensors_[step.slot].read(indices_);
  }

  const Kernel& kernel_;
  const Program program_;
  Clock clock_;
  Calculator calculator_;
  std::vector<int64_t> variables_;
  std::vector<Tensor> tensors_;
  std::vector<Value> row_;
  std::vector<int64_t> indices_;
  std::vector<const Action*> path_;  // to what is running; an error leaves it as it was
};

}  // namespace

void run_blocks(const Kernel& kernel, Arguments arguments, std::span<const int32_t> scalars) {
  Kernel expanded = kernel;
  std::vector<std::string> started;
  expanded.body = with_initializers(kernel.body, started);
  BlockRunner(expanded, arguments, scalars).run();
}

}  // namespace treadle::ir::interpreter
