#include "ir/print.h"
#include "ir/walk.h"
#include "lang/check_step.h"
#include "lang/program_state.h"
#include "schedule/rules/default_schedule.h"
#include "schedule/rules/matrix_steps.h"

namespace treadle::lang {
namespace {

using schedule::Step;

// One kernel of a program.
class Handle {
 public:
  Handle(const std::shared_ptr<void>& program, size_t index)
      : program_(state_of(program)), kernel_(program_.kernels[index]) {}

  const target::Target& target() const { return program_.targets.front(); }

  // The plain loops, until a step is applied.
  schedule::Schedule current() const { return kernel_.own.value_or(plain()); }
  schedule::Schedule plain(const Decisions& decisions = {}) const {
    return schedule::Schedule(kernel_.call->kernel, decisions);
  }
  schedule::Schedule by_rules(const Decisions& decisions) const {
    schedule::Schedule schedule = plain(decisions);
    apply_default_schedule(schedule, target());
    return schedule;
  }

  void replace(schedule::Schedule schedule) const {
    kernel_.own = std::move(schedule);
    program_.unload();
  }

  // All of them, or none. Returns the last one's results.
  Names apply_to(schedule::Schedule schedule, std::span<const Step> steps) const {
    Names names;
    for (const Step& step : steps) names = apply_checked(schedule, step, target());
    replace(std::move(schedule));
    return names;
  }
  Names apply(const Step& step) const { return apply_to(current(), {&step, 1}); }

 private:
  static ProgramState& state_of(const std::shared_ptr<void>& program) {
    if (!program) fail("a schedule must come from a program's kernels");
    return *static_cast<ProgramState*>(program.get());
  }

  ProgramState& program_;
  ProgramState::Kernel& kernel_;
};

}  // namespace

Schedule Inside::schedule(const Program& program, size_t index) {
  Schedule schedule;
  schedule.program_ = program.state_;
  schedule.index_ = index;
  return schedule;
}

std::string Schedule::name() const { return Handle(program_, index_).plain().kernel().name; }
std::string Schedule::text() const { return to_string(Handle(program_, index_).current().kernel()); }
std::string Schedule::trace() const { return serialize(Handle(program_, index_).current().trace()); }

Names Schedule::blocks() const {
  Names names;
  walk(Handle(program_, index_).current().kernel().body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* block = statement.as<ir::Block>()) names.push_back(block->name);
  });
  return names;
}

Names Schedule::loops(const std::string& block) const {
  std::optional<Names> names;
  walk(Handle(program_, index_).current().kernel().body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    if (statement.as<ir::Block>() == nullptr || statement.as<ir::Block>()->name != block) return;
    names.emplace();
    for (const ir::Loop* loop : nest) names->push_back(loop->name());
  });
  if (!names) fail("kernel ", name(), " has no block ", block, "; it has ", join(blocks()));
  return *names;
}

std::map<std::string, std::vector<int64_t>> Schedule::choices() const {
  const schedule::Schedule schedule = Handle(program_, index_).by_rules({});
  std::map<std::string, std::vector<int64_t>> all;
  for (const schedule::Choice& choice : schedule.choices()) all[choice.decision] = choice.candidates;
  return all;
}

void Schedule::use_rules(const Decisions& decisions) {
  const Handle kernel(program_, index_);
  schedule::Schedule schedule = kernel.by_rules(decisions);
  std::set<std::string> asked;
  for (const schedule::Choice& choice : schedule.choices()) asked.insert(choice.decision);
  for (const auto& [decision, value] : decisions) {
    if (!asked.contains(decision)) fail("kernel ", name(), " has no decision ", decision, "; it has ", join(asked));
  }
  kernel.replace(std::move(schedule));
}

void Schedule::replay(const std::string& trace) {
  const Handle kernel(program_, index_);
  kernel.apply_to(kernel.plain(), schedule::parse_trace(trace));
}

Names Schedule::split(const std::string& loop, const std::vector<int64_t>& factors) {
  return Handle(program_, index_).apply({"split", {loop}, factors});
}
std::string Schedule::fuse(const Names& loops) { return Handle(program_, index_).apply({"fuse", loops})[0]; }
void Schedule::reorder(const Names& loops) { Handle(program_, index_).apply({"reorder", loops}); }
std::string Schedule::merge(const std::string& earlier, const std::string& later) {
  return Handle(program_, index_).apply({"merge", {earlier, later}})[0];
}
void Schedule::pad(const std::string& block) { Handle(program_, index_).apply({"pad", {block}}); }
void Schedule::parallel(const std::string& loop) { Handle(program_, index_).apply({"parallel", {loop}}); }
void Schedule::unroll(const Names& loops) { Handle(program_, index_).apply({"unroll", loops}); }

void Schedule::vectorize(const std::string& loop) { Handle(program_, index_).apply({"vectorize", {loop}}); }
void Schedule::bind(const std::string& loop, int64_t thread_stride) {
  Handle(program_, index_).apply({"bind", {loop}, {thread_stride}});
}

std::string Schedule::compute_at(const std::string& block, const std::string& loop, bool full_tile) {
  return Handle(program_, index_).apply({"compute_at", {block, loop}, {full_tile ? 1 : 0}})[0];
}
void Schedule::inline_block(const std::string& block) { Handle(program_, index_).apply({"inline", {block}}); }
std::string Schedule::cache_write(const std::string& block) {
  return Handle(program_, index_).apply({"cache_write", {block}})[0];
}
std::string Schedule::cache_operand(const std::string& block, int side) {
  return Handle(program_, index_).apply({"cache_operand", {block}, {0, side}})[0];
}

std::string Schedule::cache_read(const std::string& buffer, const Names& readers) {
  if (readers.empty()) fail("cache_read: name a block that reads ", buffer);
  Step step{"cache_read", readers};
  step.names.insert(step.names.begin(), buffer);
  return Handle(program_, index_).apply(step)[0];
}

void Schedule::set_scope(const std::string& buffer, const std::string& scope) {
  if (scope != "shared" && scope != "register")
    fail("set_scope: buffer ", buffer, " can be shared or register, not '", scope, '\'');
  const ir::Scope chosen = scope == "shared" ? ir::Scope::kShared : ir::Scope::kRegister;
  Handle(program_, index_).apply({"set_scope", {buffer}, {static_cast<int64_t>(chosen)}});
}

void Schedule::set_layout(const std::string& buffer, const std::vector<Digit>& digits) {
  Step step{"set_layout", {buffer}, {-1, -1}};  // no swizzle
  for (const Digit& digit : digits)
    step.numbers.insert(step.numbers.end(), {digit.dimension, digit.stride, digit.extent, digit.thread_stride});
  Handle(program_, index_).apply(step);
}

void Schedule::pack(const std::string& buffer, const std::string& block, int64_t lane_bytes) {
  Handle(program_, index_).apply({"pack", {buffer, block}, {lane_bytes}});
}
void Schedule::prefetch(const std::string& buffer, int64_t bytes) {
  Handle(program_, index_).apply({"prefetch", {buffer}, {bytes}});
}
void Schedule::pipeline(const std::string& loop, int64_t turns) {
  Handle(program_, index_).apply({"pipeline", {loop}, {turns}});
}
void Schedule::alternate(const std::string& buffer) { Handle(program_, index_).apply({"alternate", {buffer}}); }
Names Schedule::rfactor(const std::string& loop) { return Handle(program_, index_).apply({"rfactor", {loop}}); }
std::string Schedule::factor(const std::string& block, int64_t group) {
  return Handle(program_, index_).apply({"factor", {block}, {group}})[0];
}
Names Schedule::online(const std::string& block, int64_t tile) {
  return Handle(program_, index_).apply({"online", {block}, {tile}});
}

Names Schedule::distribute(const std::string& loop, const std::vector<Digit>& digits) {
  if (digits.empty()) fail("distribute: give loop ", loop, " a digit");
  Step step{"distribute", {loop}};
  for (const Digit& digit : digits) step.numbers.insert(step.numbers.end(), {digit.extent, digit.thread_stride});
  return Handle(program_, index_).apply(step);
}

void Schedule::tensorize(const Names& loops, const std::string& instruction) {
  if (loops.size() != 1 && loops.size() != 3)
    fail("tensorize: give one reduction loop, or m, n and k; not ", join(loops));
  Step step{"tensorize", loops};
  step.names.push_back(instruction);
  Handle(program_, index_).apply(step);
}

MatrixSteps Schedule::use_matrix_cores(const std::string& block, const std::string& rows, const std::string& columns,
                                       int64_t row_subgroups, int64_t column_subgroups, int64_t depth) {
  const Handle kernel(program_, index_);
  schedule::Schedule draft = kernel.current();
  const size_t earlier = draft.trace().size();
  const Names made = schedule::multiply_through_shared({draft, kernel.target()}, block, {rows, row_subgroups},
                                                       {columns, column_subgroups}, depth);
  kernel.apply_to(kernel.current(), std::span(draft.trace()).subspan(earlier));
  return {made[0], made[1], made[2]};
}

}  // namespace treadle::lang
