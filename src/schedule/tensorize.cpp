#include <algorithm>

#include "schedule/site.h"
#include "support/error.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

using ir::Expr;

bool within(const Expr& value, int64_t low, int64_t high) {
  return value->type == ir::Type::kI32 && value->bounds.low >= low && value->bounds.high <= high;
}

Expr dot_of(const ir::Assignment& assignment, const ir::Loop& loop) {
  const Expr& value = assignment.value;
  std::vector<Expr> sides = value->args;
  const bool product = assignment.reducer == ir::Reducer::kSum && value->op == ir::Op::kMul;
  const auto fits = [&] { return within(sides[0], 0, 255) && within(sides[1], -128, 127); };
  if (product && !fits()) std::swap(sides[0], sides[1]);
  if (!product || !fits()) {
    fail("tensorize: loop ", loop.name(), " does not sum products of an unsigned byte and a signed one");
  }
  std::vector<Expr> words;
  for (int64_t first = 0; first < loop.extent->integer; first += 4) {
    for (const Expr& side : sides) {
      std::vector<Expr> bytes;
      for (int64_t k = first; k < first + 4; ++k) bytes.push_back(substitute(side, {{loop.name(), k}}));
      words.push_back(make(ir::Op::kPackBytes, std::move(bytes)));
    }
  }
  return make(ir::Op::kDot, std::move(words), sides[0]->bounds.high);
}

}  // namespace

void tensorize(ir::Kernel& kernel, const Name& name, const Name& instruction) {
  const auto rows = target::dot_instructions();
  const auto row = std::ranges::find(rows, instruction, &target::DotInstruction::name);
  if (row == rows.end()) fail("tensorize: there is no instruction ", instruction);
  const Site site = find_loop(kernel, name);
  ir::Loop& loop = site.loop();
  const auto* inner = loop.body.size() == 1 && loop.locals.empty() ? loop.body[0].as<ir::Block>() : nullptr;
  if (inner == nullptr || inner->name != loop.reduces)
    fail("tensorize: loop ", name, " is not an innermost reduction loop");
  if (as_integer(loop.extent) != row->depth)
    fail("tensorize: loop ", name, " must have ", row->depth, " turns for ", instruction);
  if (uses(inner->guard, name)) fail("tensorize: the block in loop ", name, " has a guard on it; use pad");
  ir::Block block = *inner;
  for (ir::Assignment& assignment : block.assignments) assignment.value = dot_of(assignment, loop);
  site.statement() = {std::move(block)};
}

}  // namespace treadle::schedule
