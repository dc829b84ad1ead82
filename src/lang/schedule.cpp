#include "ir/print.h"
#include "ir/walk.h"
#include "lang/program_state.h"
#include "schedule/rules/default_schedule.h"

namespace treadle::lang {
namespace {

using schedule::Step;

// One kernel of a program.
class Handle {
 public:
  Handle(const std::shared_ptr<void>& program, size_t index)
      : program_(*static_cast<ProgramState*>(program.get())), kernel_(program_.kernels[index]) {}

  // The plain loops, until a step is applied.
  schedule::Schedule current() const { return kernel_.own.value_or(plain()); }
  schedule::Schedule plain(const Decisions& decisions = {}) const {
    return schedule::Schedule(kernel_.call->kernel, decisions);
  }
  schedule::Schedule by_rules(const Decisions& decisions) const {
    schedule::Schedule schedule = plain(decisions);
    apply_default_schedule(schedule, program_.targets.front());
    return schedule;
  }

  void replace(schedule::Schedule schedule) const {
    kernel_.own = std::move(schedule);
    program_.unload();
  }

  template <typename Change>
  Names change(const Change& change) const {
    schedule::Schedule schedule = current();
    Names names;
    if constexpr (std::is_void_v<decltype(change(schedule))>) {
      change(schedule);
    } else {
      names = change(schedule);
    }
    replace(std::move(schedule));
    return names;
  }
  Names apply(const Step& step) const {
    return change([&](schedule::Schedule& schedule) { return schedule.apply(step); });
  }

  // Lowering would find these too, but no longer knows the step.
  void require_gpu(bool wanted, std::string_view primitive, const std::string& loop, std::string_view instead) const {
    const target::Target& target = program_.targets.front();
    if (target.is_gpu() != wanted)
      fail(primitive, ": loop ", loop, " is for ", target.name, ", which has no ",
           wanted ? "groups of threads" : "vector lanes", "; use ", instead);
  }

 private:
  ProgramState& program_;
  ProgramState::Kernel& kernel_;
};

std::vector<ir::Digit> digits_of(const std::vector<Digit>& digits) {
  std::vector<ir::Digit> all;
  for (const Digit& digit : digits) {
    if (digit.stride < 1 || digit.extent < 1 || digit.thread_stride < 0)
      fail("a digit's stride and extent must be positive, and its thread stride must not be negative");
    all.push_back({digit.dimension, digit.stride, digit.extent, digit.thread_stride});
  }
  return all;
}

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
  schedule::Schedule schedule = kernel.plain();
  schedule.replay(schedule::parse_trace(trace));
  kernel.replace(std::move(schedule));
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

void Schedule::bind(const std::string& loop, int64_t thread_stride) {
  const Handle kernel(program_, index_);
  kernel.require_gpu(true, "bind", loop, "vectorize or parallel");
  kernel.apply({"bind", {loop}, {thread_stride}});
}

void Schedule::vectorize(const std::string& loop) {
  const Handle kernel(program_, index_);
  kernel.require_gpu(false, "vectorize", loop, "bind, or unroll for wide loads");
  kernel.apply({"vectorize", {loop}});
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
  return Handle(program_, index_).change([&](schedule::Schedule& s) {
    return Names{s.cache_read(buffer, readers)};
  })[0];
}

void Schedule::set_scope(const std::string& buffer, const std::string& scope) {
  if (scope != "shared" && scope != "register")
    fail("set_scope: buffer ", buffer, " can be shared or register, not '", scope, '\'');
  Handle(program_, index_).change([&](schedule::Schedule& s) {
    s.set_scope(buffer, scope == "shared" ? ir::Scope::kShared : ir::Scope::kRegister);
  });
}

void Schedule::set_layout(const std::string& buffer, const std::vector<Digit>& digits) {
  Handle(program_, index_).change([&](schedule::Schedule& s) { s.set_layout(buffer, {digits_of(digits)}); });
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
  return Handle(program_, index_).change([&](schedule::Schedule& s) { return s.distribute(loop, digits_of(digits)); });
}

void Schedule::tensorize(const Names& loops, const std::string& instruction) {
  if (loops.size() != 1 && loops.size() != 3)
    fail("tensorize: give one reduction loop, or m, n and k; not ", join(loops));
  Step step{"tensorize", loops};
  step.names.push_back(instruction);
  Handle(program_, index_).apply(step);
}

}  // namespace treadle::lang
