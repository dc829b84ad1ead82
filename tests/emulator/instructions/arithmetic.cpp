// Runs rows of the table of operations in all their encodings: VOP3, SDWA, DPP, packed, mixed and dual.
#include <algorithm>

#include "emulator/instructions/dpp.h"
#include "emulator/instructions/families.h"
#include "emulator/instructions/operations.h"
#include "support/error.h"

namespace treadle::emulator {
namespace {

// An operation with its operands. A packed or dual instruction is two of these.
struct Step {
  const Operation* operation;
  Operand result;
  Operand flag;
  std::vector<Operand> sources;
  bool clamps = false;
  bool scalar = false;
};

template <typename T>
void clamp_to_unit(Lanes& values, int count) {
  using Bits = detail::BitsOf<T>;
  for (int lane = 0; lane < count; ++lane) {
    const double value = std::bit_cast<T>(static_cast<Bits>(values[lane]));
    values[lane] = std::bit_cast<Bits>(static_cast<T>(value > 0 ? std::min(value, 1.0) : 0));
  }
}

struct Arithmetic {
  std::vector<Step> steps;
  std::optional<Dpp> dpp;

  // Both steps read before either writes.
  void operator()(Wave& wave) const {
    const int count = steps[0].scalar ? 1 : wave.lanes;
    uint64_t active = steps[0].scalar ? 1 : wave.exec();
    Lanes sources[kMostSources];
    Lanes results[2];
    Lanes flags;
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      for (size_t j = 0; j < step.sources.size(); ++j) wave.read(step.sources[j], sources[j], count);
      if (dpp) active = dpp->apply(sources[0], count, wave.exec());
      step.operation->compute(sources, results[i], flags, count);
      if (step.clamps)
        (step.operation->result.bits == 16 ? clamp_to_unit<Half> : clamp_to_unit<float>)(results[i], count);
    }
    for (size_t i = 0; i < steps.size(); ++i) wave.write(steps[i].result, results[i], active);
    if (steps[0].operation->flagged) wave.write(steps[0].flag, flags, active);
  }
};

const Operations& operations() {
  static const Operations table;
  return table;
}

bool rename(std::string& name, std::string_view prefix, std::string_view replacement) {
  if (!name.starts_with(prefix)) return false;
  name.replace(0, prefix.size(), replacement);
  return true;
}

bool is_set(const std::vector<int>& list, size_t index) { return index < list.size() && list[index] != 0; }

void select_half(Operand& operand, bool high) {
  operand.bits = 16;
  if (high) operand.shift = 16;
}

void give_type(Operand& operand, const Type& type) {
  operand.lane_mask = type.bits == 1;
  operand.sign_bit = type.bits == 16 ? 15 : 31;
  if (operand.real) {
    if (type.bits == 64) fail("unknown form, with a 64-bit real constant");
    const auto real = static_cast<float>(*operand.real);
    operand.constant = type.holds_halves ? float_to_f16(real) : std::bit_cast<uint32_t>(real);
  } else if (operand.file == File::kConstant && type.bits == 64 && type.is_signed) {
    operand.constant = sign_extend(operand.constant, 32);
  }
}

// Assigns the operands, with those that the text leaves out.
Step bind(Statement& statement, const Operation& operation, const Processor& processor) {
  Step step{.operation = &operation, .scalar = statement.name.starts_with("s_") || statement.name.starts_with("v_s_")};
  std::vector<Operand>& operands = statement.operands;
  const Operand condition = step.scalar ? Operand::scalar(kScc) : Operand::scalar(kVcc, processor.lanes() / 32);
  if (step.scalar && operation.result.bits == 1) operands.insert(operands.begin(), condition);
  if (step.scalar && operation.flagged) operands.insert(operands.begin() + 1, condition);
  if (statement.name.starts_with("v_cmpx_")) operands.insert(operands.begin(), Operand::scalar(kExec, condition.count));
  if (operation.accumulates) operands.push_back(operands.at(0));
  if (statement.name.starts_with("v_bitop3")) {
    operands.push_back(Operand::number(statement.take_number("bitop3").value_or(0)));
  }
  const size_t results = operation.flagged ? 2 : 1;
  if (operands.size() + 1 == results + operation.arity && operation.sources[operation.arity - 1].bits == 1) {
    operands.push_back(condition);
  }
  statement.expect_operands(results + operation.arity);

  step.result = operands[0];
  step.result.lane_mask = operation.result.bits == 1;
  if (operation.flagged) step.flag = operands[1];
  step.flag.lane_mask = true;
  step.sources.assign(operands.begin() + static_cast<int>(results), operands.end());
  for (size_t i = 0; i < operation.arity; ++i) give_type(step.sources[i], operation.sources[i]);
  step.clamps = operation.result.is_float && statement.take("clamp");
  return step;
}

// op_sel of an instruction that is not packed: a bit for each source, and a last one for the result.
void select_halves(Step& step, Statement& statement, const Processor& processor) {
  const std::vector<int> high = statement.take_list("op_sel");
  for (size_t i = 0; i + 1 < high.size(); ++i) {
    if (high[i] == 0) continue;
    if (step.operation->sources.at(i).bits != 16) fail("unknown modifier op_sel on a whole register");
    select_half(step.sources[i], true);
  }
  const bool high_result = !high.empty() && high.back() != 0;
  if (step.operation->result.bits != 16) {
    if (high_result) fail("unknown modifier op_sel on a whole register");
    return;
  }
  select_half(step.result, high_result);
  // gfx9 keeps the other half only in the instructions that it added op_sel to.
  step.result.zeroes_the_rest = processor.generation == 9 && step.operation->arity < 3;
  if (step.operation->accumulates) select_half(step.sources.back(), step.result.shift != 0);
}

void select_sub_word(Operand& operand, const std::string& part) {
  if (!is_one_of(part, "DWORD WORD_0 WORD_1 BYTE_0 BYTE_1 BYTE_2 BYTE_3")) fail("unknown modifier ", part);
  operand.bits = part == "DWORD" ? 32 : part[0] == 'W' ? 16 : 8;
  operand.shift = part == "DWORD" ? 0 : operand.bits * (part.back() - '0');
}

void select_sub_words(Step& step, Statement& statement) {
  if (const auto part = statement.take("src0_sel")) select_sub_word(step.sources.at(0), *part);
  if (const auto part = statement.take("src1_sel")) select_sub_word(step.sources.at(1), *part);
  if (const auto part = statement.take("dst_sel")) select_sub_word(step.result, *part);
  if (const auto rest = statement.take("dst_unused")) {
    if (!is_one_of(*rest, "UNUSED_PAD UNUSED_PRESERVE")) fail("unknown modifier ", *rest);
    step.result.zeroes_the_rest = *rest == "UNUSED_PAD";
  }
}

// v_fma_mix: op_sel_hi says which sources are f16, and op_sel which half those are in.
void select_precisions(Step& step, Statement& statement) {
  const std::vector<int> high = statement.take_list("op_sel");
  const std::vector<int> narrow = statement.take_list("op_sel_hi");
  for (size_t i = 0; i < step.sources.size(); ++i) {
    if (!is_set(narrow, i)) continue;
    Operand& source = step.sources[i];
    if (source.real) source.constant = float_to_f16(static_cast<float>(*source.real));
    select_half(source, is_set(high, i));
    source.widens_half = true;
  }
  if (step.operation->result.bits == 16) select_half(step.result, statement.name == "v_fma_mixhi_f16");
}

// A half of a register, or a register of a pair.
void select_element(Operand& operand, int bits, bool high) {
  if (bits == 16) return select_half(operand, high);
  operand.count = 1;
  if (high) {
    ++operand.index;
    operand.constant >>= 32;
  }
}

void add_packed(std::vector<Step>& steps, const Step& whole, Statement& statement) {
  const int bits = whole.operation->result.bits;
  for (const bool high : {false, true}) {
    std::vector<int> picks = statement.take_list(high ? "op_sel_hi" : "op_sel");
    picks.resize(whole.sources.size(), high ? 1 : 0);
    const std::vector<int> negated = statement.take_list(high ? "neg_hi" : "neg_lo");
    Step& step = steps.emplace_back(whole);
    select_element(step.result, bits, high);
    for (size_t i = 0; i < step.sources.size(); ++i) {
      select_element(step.sources[i], bits, picks[i] != 0);
      step.sources[i].negated = is_set(negated, i);
    }
  }
}

// Instructions that are two moves at once.
bool add_moves(std::vector<Step>& steps, Statement& statement) {
  const Operation* move = operations().find("v_mov_b32");
  const std::vector<Operand>& operands = statement.operands;
  if (is_one_of(statement.name, "v_swap_b32 v_swap_b16")) {
    statement.expect_operands(2);
    steps = {{move, operands[0], {}, {operands[1]}}, {move, operands[1], {}, {operands[0]}}};
  } else if (statement.name == "v_pk_mov_b32") {
    statement.expect_operands(3);
    const std::vector<int> picks = statement.take_list("op_sel");
    statement.take("op_sel_hi");
    for (const int half : {0, 1}) {
      Step& step = steps.emplace_back(Step{move, operands[0], {}, {operands[1 + half]}});
      give_type(step.sources[0], move->sources[0]);
      select_element(step.result, 32, half == 1);
      select_element(step.sources[0], 32, is_set(picks, half));
    }
  } else {
    return false;
  }
  return true;
}

bool add_steps(std::vector<Step>& steps, Statement& statement, const Processor& processor) {
  if (add_moves(steps, statement)) return true;
  std::string name = statement.name;
  const bool packed = rename(name, "v_pk_", "v_");
  rename(name, "v_dual_", "v_");
  if (processor.generation >= 10) rename(name, "v_cmpx_", "v_cmp_");
  if (name == "v_dot4_i32_iu8") {
    const std::vector<int> signs = statement.take_list("neg_lo");
    name += cat('/', is_set(signs, 0) ? 'i' : 'u', is_set(signs, 1) ? 'i' : 'u');
  }
  if (operations().find(name + "/clamp") != nullptr && statement.take("clamp")) name += "/clamp";
  const Operation* operation = operations().find(name);
  if (operation == nullptr) return false;

  Step step = bind(statement, *operation, processor);
  if (packed) {
    add_packed(steps, step, statement);
    return true;
  }
  if (name.starts_with("v_fma_mix")) {
    select_precisions(step, statement);
  } else if (!name.starts_with("v_dot")) {
    select_halves(step, statement, processor);
    select_sub_words(step, statement);
  }
  steps.push_back(step);
  return true;
}

}  // namespace

Effect decode_arithmetic(std::span<Statement> statements, const Processor& processor) {
  Arithmetic arithmetic{.dpp = take_dpp(statements[0])};
  for (Statement& statement : statements) {
    if (!add_steps(arithmetic.steps, statement, processor)) return {};
  }
  return {std::move(arithmetic)};
}

}  // namespace treadle::emulator
