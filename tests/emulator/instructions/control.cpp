// Branches, execution masks, waits and barriers.
#include "emulator/instructions/families.h"
#include "support/error.h"

namespace treadle::emulator {
namespace {

// They order or pace the pipeline and the caches, neither of which is modelled.
constexpr std::string_view kHints =
    "s_nop v_nop s_clause s_delay_alu s_wait_alu s_waitcnt_depctr s_setprio s_sleep s_inst_prefetch "
    "s_set_inst_prefetch_distance s_waitcnt_vscnt s_wait_storecnt s_wait_expcnt s_wait_samplecnt s_wait_bvhcnt "
    "buffer_gl0_inv buffer_gl1_inv buffer_inv buffer_wbl2 buffer_wbinvl1_vol global_inv global_wb";

Action decode_branch(Statement& statement, int lanes) {
  static constexpr struct {
    std::string_view name;
    int tested;
    bool if_zero;
  } kBranches[] = {{"s_cbranch_scc0", kScc, true},
                   {"s_cbranch_scc1", kScc, false},
                   {"s_cbranch_vccz", kVcc, true},
                   {"s_cbranch_vccnz", kVcc, false},
                   {"s_cbranch_execz", kExec, true},
                   {"s_cbranch_execnz", kExec, false},
                   {"s_branch", -1, true}};
  for (const auto& branch : kBranches) {
    if (branch.name != statement.name) continue;
    statement.expect_operands(1);
    const int64_t distance = 4 * sign_extend(statement.operands[0].constant, 16);
    const Operand tested =
        branch.tested < 0 ? Operand{} : Operand::scalar(branch.tested, branch.tested == kScc ? 1 : lanes / 32);
    statement.operands.push_back(tested);
    return [=, if_zero = branch.if_zero](Wave& wave) {
      if ((wave.scalar(tested) == 0) == if_zero) wave.pc += distance;
    };
  }
  if (!is_one_of(statement.name, "s_getpc_b64 s_setpc_b64")) return {};
  statement.expect_operands(1);
  const Operand pair = statement.operands[0];
  if (statement.name == "s_getpc_b64") return [=](Wave& wave) { wave.set_scalar(pair, wave.image_address + wave.pc); };
  return [=](Wave& wave) { wave.pc = wave.scalar(pair) - wave.image_address; };
}

Action decode_save_exec(Statement& statement, int lanes) {
  static constexpr struct {
    std::string_view names;
    uint64_t (*combine)(uint64_t source, uint64_t exec);
  } kCombinations[] = {
      {"s_and", [](uint64_t source, uint64_t exec) { return source & exec; }},
      {"s_or", [](uint64_t source, uint64_t exec) { return source | exec; }},
      {"s_xor", [](uint64_t source, uint64_t exec) { return source ^ exec; }},
      {"s_andn2 s_and_not1", [](uint64_t source, uint64_t exec) { return source & ~exec; }},
      {"s_orn2 s_or_not1", [](uint64_t source, uint64_t exec) { return source | ~exec; }},
      {"s_andn1 s_and_not0", [](uint64_t source, uint64_t exec) { return ~source & exec; }},
  };
  const std::string suffix = cat("_saveexec_b", lanes);
  if (!statement.name.ends_with(suffix)) return {};
  for (const auto& row : kCombinations) {
    if (!is_one_of(statement.name.substr(0, statement.name.size() - suffix.size()), row.names)) continue;
    statement.expect_operands(2);
    return [saved = statement.operands[0], source = statement.operands[1], combine = row.combine](Wave& wave) {
      const uint64_t before = wave.exec();
      wave.set_scalar(Operand::scalar(kExec, wave.lanes / 32), combine(wave.scalar(source), before));
      wave.set_scalar(saved, before);
      wave.scalars[kScc] = wave.exec() != 0;
    };
  }
  return {};
}

Action decode_wait(Statement& statement) {
  std::optional<int64_t> vector_memory;
  std::optional<int64_t> lds;
  std::optional<int64_t> scalar_memory;
  const uint64_t count = statement.operands.empty() ? 0 : statement.operands[0].constant;
  if (statement.name == "s_waitcnt") {
    statement.expect_operands(0);
    statement.take("expcnt");
    vector_memory = statement.take_number("vmcnt");
    lds = scalar_memory = statement.take_number("lgkmcnt");
  } else if (statement.name == "s_wait_loadcnt") {
    vector_memory = count;
  } else if (statement.name == "s_wait_dscnt") {
    lds = count;
  } else if (statement.name == "s_wait_kmcnt") {
    scalar_memory = count;
  } else if (statement.name == "s_wait_loadcnt_dscnt") {
    vector_memory = field(count, 8, 6);
    lds = field(count, 0, 6);
  } else if (statement.name == "s_wait_storecnt_dscnt") {
    lds = field(count, 0, 6);
  } else {
    return {};
  }
  return [=](Wave& wave) {
    if (vector_memory) wave.counters.wait(Queue::kVectorMemory, *vector_memory);
    if (lds) wave.counters.wait(Queue::kLds, *lds);
    if (scalar_memory) wave.counters.wait(Queue::kScalarMemory, *scalar_memory);
  };
}

void signal_barrier(Wave& wave) {
  // A barrier waits for waves, not for their memory.
  if (wave.counters.lds_store_outstanding()) fail("a barrier is reached before the wait for a store to LDS");
  wave.signalled_barrier = true;
}

void await_barrier(Wave& wave) {
  if (!wave.signalled_barrier) fail("the wave waits for ever at a barrier that it has not signalled");
  wave.signalled_barrier = false;
  wave.state = Wave::State::kAtBarrier;
}

Action decode_barrier(const Statement& statement) {
  if (statement.name == "s_barrier") {
    return [](Wave& wave) {
      signal_barrier(wave);
      await_barrier(wave);
    };
  }
  if (!is_one_of(statement.name, "s_barrier_signal s_barrier_wait")) return {};
  statement.expect_operands(1);
  if (sign_extend(statement.operands[0].constant, 16) != -1) fail("unknown barrier: the workgroup's is -1");
  return statement.name == "s_barrier_signal" ? signal_barrier : await_barrier;
}

}  // namespace

Effect decode_control(Statement& statement, const Processor& processor) {
  if (is_one_of(statement.name, kHints)) {
    statement.ignore_modifiers();
    return {[](Wave&) {}};
  }
  if (statement.name == "s_sendmsg" && statement.take("sendmsg") == "MSG_DEALLOC_VGPRS") return {[](Wave&) {}};
  if (statement.name == "s_endpgm") return {[](Wave& wave) { wave.state = Wave::State::kEnded; }};
  if (is_one_of(statement.name, "s_trap s_code_end")) return {[](Wave&) { fail("the kernel trapped"); }};
  if (Action action = decode_branch(statement, processor.lanes())) return {action};
  if (Action action = decode_save_exec(statement, processor.lanes())) return {action};
  if (Action action = decode_wait(statement)) return {action};
  return {decode_barrier(statement)};
}

}  // namespace treadle::emulator
