#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/fp8.h"
#include "ir/linear.h"
#include "schedule/site.h"
#include "support/error.h"

namespace treadle::schedule {
namespace {

using ir::Expr;
using ir::Op;

// scale * count * product of `varying`, where only the last changes within a group.
struct Term {
  Expr scale = 1.0F;
  Expr count = 1;
  std::vector<Expr> varying;
};
using Terms = std::vector<Term>;

// Multiplies out. Empty if something other than an integer or an FP8 number changes with `position`.
Terms expand(const Expr& value, const Name& position) {
  if (!uses(value, position)) return {{.scale = value}};
  if (code_of_fp8(value)) return {{.varying = {value}}};
  if (value->op == Op::kToFloat) {
    ir::Linear varying = linear_form(value->args[0]);
    std::erase_if(varying.terms, [&](const auto& term) { return !uses(term.atom, position); });
    varying.constant = 0;
    Terms terms = {{.varying = {to_expr(varying)}}};
    const Expr fixed = value->args[0] - terms[0].varying[0];
    if (as_integer(fixed) != 0) terms.push_back({.count = fixed});
    return terms;
  }
  if (value->op != Op::kMul && value->op != Op::kAdd && value->op != Op::kSub) return {};
  Terms left = expand(value->args[0], position);
  Terms right = expand(value->args[1], position);
  if (left.empty() || right.empty()) return {};
  if (value->op != Op::kMul) {
    for (Term& term : right)
      left.push_back({value->op == Op::kSub ? -term.scale : term.scale, term.count, term.varying});
    return left;
  }
  Terms product;
  for (const Term& a : left) {
    for (const Term& b : right) {
      product.push_back({a.scale * b.scale, a.count * b.count, a.varying});
      product.back().varying.insert(product.back().varying.end(), b.varying.begin(), b.varying.end());
    }
  }
  return product;
}

Expr product_of(const std::vector<Expr>& factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies());
}

// Sums that need fewer axes than the block has, such as the sum of each group of activations, get definitions of
// their own. They are shared with every equal sum.
class SideSums {
 public:
  SideSums(ir::Kernel& kernel, const Name& block, const ir::Definition& sums, FreshNames& fresh)
      : kernel_(kernel), block_(block), sums_(sums), fresh_(fresh) {}

  Expr read(const Expr& value) {
    std::vector<ir::Loop> axes;
    std::ranges::copy_if(sums_.spatial, std::back_inserter(axes), [&](auto& axis) { return uses(value, axis.name()); });
    Site site = find_definition(kernel_, block_, "factor").first;
    std::set<Name> inputs;
    for (const Expr& load : loads_in(value)) inputs.insert(load->name);
    const auto writes_input = [&](const Name& buffer) { return inputs.contains(buffer); };
    for (; site.index > 0 && std::ranges::none_of(buffers_written((*site.body)[site.index - 1]), writes_input);
         --site.index) {
      const auto other = as_definition((*site.body)[site.index - 1]);
      if (other && computes(*other, axes, value))
        return load(other->block.assignments[0].buffer, ir::Type::kI32, variables_of(axes));
    }
    const Name name = fresh_("offsets");
    ir::Bindings bindings;
    ir::Definition side{copy_loops(axes, name, fresh_, bindings), copy_loops(sums_.reduction, name, fresh_, bindings)};
    side.block = {
        .name = name,
        .assignments = {{name, variables_of(side.spatial), substitute(value, bindings), ir::Reducer::kSum, 0}}};
    site.declare(kernel_, {name, ir::Type::kI32, shape_of(axes)});
    site.insert_before(side.statement());
    return load(name, ir::Type::kI32, variables_of(axes));
  }

 private:
  bool computes(const ir::Definition& other, const std::vector<ir::Loop>& axes, const Expr& value) const {
    if (!other.is_dense() || !same_extents(other.spatial, axes) || !same_extents(other.reduction, sums_.reduction))
      return false;
    ir::Bindings bindings = other.at(variables_of(axes));
    bindings[other.reduction[0].name()] = sums_.reduction[0].variable;
    const ir::Assignment& first = other.block.assignments[0];
    return first.reducer == ir::Reducer::kSum && as_integer(first.initial) == 0 &&
           same(substitute(first.value, bindings), value);
  }

  ir::Kernel& kernel_;
  const Name& block_;
  const ir::Definition& sums_;
  FreshNames& fresh_;
};

}  // namespace

int64_t factor_group(const ir::Block& block, const Name& reduction_loop) {
  int64_t group = 0;
  for (const ir::Assignment& assignment : block.assignments) {
    visit(assignment.value, [&](const Expr& node) {
      if (node->op != Op::kDiv || !as_integer(node->args[1]) || !uses(node, reduction_loop)) return;
      group = std::gcd(group, node->args[1]->integer);
    });
  }
  if (group != 0) {
    const Expr within = ir::variable("within", {0, group - 1});
    const ir::Bindings grouped = {{reduction_loop, ir::variable("group", {0, 1 << 16}) * group + within}};
    const bool integers = std::ranges::all_of(block.assignments, [&](const ir::Assignment& assignment) {
      return assignment.value->type == ir::Type::kF32 &&
             std::ranges::any_of(expand(substitute(assignment.value, grouped), within->name),
                                 [](const Term& term) { return term.varying.size() > 1; });
    });
    return integers ? group : 0;
  }
  // With one group in all, the simplifier has removed the division.
  int64_t extent = 0;
  for (const ir::Assignment& assignment : block.assignments) {
    if (assignment.value->type != ir::Type::kF32 || expand(assignment.value, reduction_loop).empty()) return 0;
    visit(assignment.value, [&](const Expr& node) {
      if (node->op == Op::kVariable && node->name == reduction_loop) extent = node->bounds.high + 1;
    });
  }
  return extent;
}

Name factor(ir::Kernel& kernel, const Name& block, int64_t group) {
  ir::Definition outer = find_definition(kernel, block, "factor").second;
  const auto extent = outer.reduction.size() == 1 ? as_integer(outer.reduction[0].extent) : std::nullopt;
  if (!extent || group < 1 || *extent % group != 0 || !is_true(outer.block.guard)) {
    fail("factor: block ", block, " needs one reduction loop, whose extent is a multiple of ", group);
  }
  const Name whole = outer.reduction[0].name();
  outer.reduction[0] = ir::make_loop(whole, *extent / group);
  std::vector<ir::Loop> axes = outer.spatial;
  axes.push_back(outer.reduction[0]);

  FreshNames fresh(kernel);
  ir::Definition sums{.block = {.name = fresh(block + ".dots")}};
  ir::Bindings inward;
  sums.spatial = copy_loops(axes, sums.block.name, fresh, inward);
  sums.reduction = {ir::make_loop(fresh(sums.block.name + ".k"), group)};
  inward[whole] = inward[whole] * group + sums.reduction[0].variable;
  const ir::Bindings outward = sums.at(variables_of(axes));
  SideSums sides(kernel, block, sums, fresh);

  std::vector<ir::Buffer> buffers;
  for (ir::Assignment& assignment : outer.block.assignments) {
    const bool real_sum = assignment.reducer == ir::Reducer::kSum && assignment.value->type == ir::Type::kF32;
    const Terms terms = real_sum ? expand(substitute(assignment.value, inward), sums.reduction[0].name()) : Terms();
    const auto is_dot = [](const Term& term) { return term.varying.size() > 1; };
    if (std::ranges::none_of(terms, is_dot)) {
      fail("factor: block ", block, " does not sum products of integers whose scales are fixed in groups of ", group);
    }
    std::optional<Expr> value;
    std::vector<std::pair<Expr, size_t>> dots;  // each one's scale and assignment
    for (const Term& term : terms | std::views::filter(is_dot)) {
      const Name name = fresh(assignment.buffer + ".dot");
      const Expr product = product_of(term.varying) * term.count;
      const Expr scaled = term.scale * to_float(load(name, product->type, variables_of(sums.spatial)));
      value = value ? *value + scaled : scaled;
      dots.emplace_back(term.scale, sums.block.assignments.size());
      sums.block.assignments.push_back({name, variables_of(sums.spatial), product, ir::Reducer::kSum,
                                        identity_of(ir::Reducer::kSum, product->type)});
      buffers.push_back({name, product->type, shape_of(axes)});
    }
    for (const Term& term : terms) {
      if (is_dot(term)) continue;
      const Expr folded = as_integer(term.count) ? term.count : 1;
      const Expr rest = as_integer(term.count) ? 1 : term.count;
      const Expr sum = (term.varying.empty() ? folded * group : sides.read(product_of(term.varying) * folded)) * rest;
      // A sum under the same scale costs nothing as the dot's starting value.
      const auto dot = std::ranges::find_if(dots, [&](const auto& other) { return same(other.first, term.scale); });
      if (dot != dots.end()) {
        Expr& initial = sums.block.assignments[dot->second].initial;
        initial = initial + sum;
      } else {
        value = *value + term.scale * to_float(sum);
      }
    }
    assignment.value = substitute(*value, outward);
  }
  Site site = find_definition(kernel, block, "factor").first;
  for (ir::Buffer& buffer : buffers) site.declare(kernel, std::move(buffer));
  site.statement() = outer.statement();
  site.insert_before(sums.statement());
  return sums.block.name;
}

}  // namespace treadle::schedule
