// A kernel being scheduled, and the trace of how. primitives.h says what each step does.
#pragma once

#include <map>

#include "schedule/primitives.h"
#include "schedule/trace.h"

namespace treadle::schedule {

// Values that override a rule's defaults, by "decision" or by "kernel/decision".
using Decisions = std::map<std::string, int64_t>;

// A branch of a rule's space. The value may be an analytic default that is no candidate.
struct Choice {
  std::string decision;
  std::vector<int64_t> candidates;
  int64_t value = 0;
};

class Schedule {
 public:
  explicit Schedule(ir::Kernel kernel, Decisions decisions = {});

  const ir::Kernel& kernel() const { return kernel_; }
  const Trace& trace() const { return trace_; }
  // In the order of asking. Sibling products ask for the same decisions.
  const std::vector<Choice>& choices() const { return choices_; }

  // If the step throws, nothing has changed.
  Names apply(const Step& step);
  void replay(const Trace& trace);

  // A point at which a rule's space branches. A decision that is not among `candidates` is an error.
  int64_t choose(const std::string& decision, const std::vector<int64_t>& candidates, int64_t fallback);

  Names split(const Name& loop, std::vector<int64_t> factors) { return apply({"split", {loop}, std::move(factors)}); }
  Name fuse(Names loops) { return apply({"fuse", std::move(loops)})[0]; }
  void reorder(Names loops) { apply({"reorder", std::move(loops)}); }
  Name merge(const Name& earlier, const Name& later) { return apply({"merge", {earlier, later}})[0]; }
  void pad(const Name& block) { apply({"pad", {block}}); }
  void parallel(const Name& loop) { apply({"parallel", {loop}}); }
  void bind(const Name& loop, int64_t thread_stride) { apply({"bind", {loop}, {thread_stride}}); }
  void vectorize(const Name& loop) { apply({"vectorize", {loop}}); }
  void unroll(Names loops) { apply({"unroll", std::move(loops)}); }

  Name compute_at(const Name& block, const Name& loop) { return apply({"compute_at", {block, loop}})[0]; }
  Name compute_full_tile_at(const Name& block, const Name& loop) {
    return apply({"compute_at", {block, loop}, {1}})[0];
  }
  void inline_block(const Name& block) { apply({"inline", {block}}); }
  Name cache_read(const Name& buffer, Names readers);
  Name cache_write(const Name& block) { return apply({"cache_write", {block}})[0]; }
  void set_scope(const Name& buffer, ir::Scope scope) { apply({"set_scope", {buffer}, {static_cast<int64_t>(scope)}}); }
  void set_layout(const Name& buffer, const ir::Layout& layout);
  void prefetch(const Name& buffer, int64_t bytes) { apply({"prefetch", {buffer}, {bytes}}); }
  void pack(const Name& buffer, const Name& block, int64_t lane_bytes) {
    apply({"pack", {buffer, block}, {lane_bytes}});
  }

  Names distribute(const Name& loop, std::span<const ir::Digit> digits);
  void tensorize(const Name& m, const Name& n, const Name& k, const Name& instruction) {
    apply({"tensorize", {m, n, k, instruction}});
  }
  Name cache_operand(const Name& block, int64_t assignment, int64_t side) {
    return apply({"cache_operand", {block}, {assignment, side}})[0];
  }
  void pipeline(const Name& loop, int64_t turns) { apply({"pipeline", {loop}, {turns}}); }

  void alternate(const Name& buffer) { apply({"alternate", {buffer}}); }
  void stream(const Name& buffer, int64_t copies) { apply({"stream", {buffer}, {copies}}); }
  void transfer(const Name& block, const Name& instruction) { apply({"transfer", {block, instruction}}); }
  void reuse(const Name& block, const Name& other) { apply({"reuse", {block, other}}); }
  void hoist(const Name& block) { apply({"hoist", {block}}); }
  void defer(const Name& block, const Name& loop) { apply({"defer", {block, loop}}); }
  void read_once(const Name& buffer, int64_t groups) { apply({"read_once", {buffer}, {groups}}); }
  void start_early() { apply({"start_early"}); }
  Names split_sum(const Name& block, int64_t terms) { return apply({"split_sum", {block}, {terms}}); }
  Names rfactor_online(const Name& block, int64_t parts, int64_t tile) {
    return apply({"rfactor_online", {block}, {parts, tile}});
  }
  Names rfactor_online_as_means(const Name& block, int64_t parts, int64_t tile, ir::Type type) {
    return apply({"rfactor_online", {block}, {parts, tile, static_cast<int64_t>(type)}});
  }
  Names rfactor(const Name& loop) { return apply({"rfactor", {loop}}); }
  Name factor(const Name& block, int64_t group) { return apply({"factor", {block}, {group}})[0]; }
  Names online(const Name& block, int64_t tile) { return apply({"online", {block}, {tile}}); }
  Names padded_online(const Name& block, int64_t tile) { return apply({"online", {block}, {tile, 1}}); }
  Names padded_online(const Name& block, int64_t tile, int64_t slack) {
    return apply({"online", {block}, {tile, 1, slack}});
  }
  void tensorize(const Name& loop, const Name& instruction) { apply({"tensorize", {loop, instruction}}); }

 private:
  ir::Kernel kernel_;
  Decisions decisions_;
  Trace trace_;
  std::vector<Choice> choices_;
};

}  // namespace treadle::schedule
