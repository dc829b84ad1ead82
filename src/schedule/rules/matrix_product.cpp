// A contraction on matrix cores. A group takes a tile of tokens by rows and steps through k. Its tokens pass through
// shared memory. Weights are decoded straight into the instruction's registers, or into shared memory if it is opaque.
#include <algorithm>
#include <numeric>

#include "ir/fp8.h"
#include "ir/linear.h"
#include "schedule/padding.h"
#include "schedule/rules/matrix_plan.h"
#include "schedule/rules/matrix_tiles.h"
#include "schedule/rules/product.h"
#include "schedule/rules/rules.h"
#include "schedule/rules/streamed_product.h"
#include "schedule/rules/swizzled_tiles.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

using Side = MatrixTiles::Side;

// In a lane. With more, a driver spills, and takes very long to compile.
constexpr int64_t kMostSums = 128;
constexpr int64_t kOtherRegisters = 64;
// Up to this many, reading the weights bounds a product.
constexpr int64_t kFewTokens = 32;

struct Tiling {
  const ir::MatrixInstruction* instruction = nullptr;
  Side tokens;
  Side rows;
  MatrixTiles::Depth depth;
  int64_t threads = 1;
};

ir::Element element_of(const Scheduler& s, const Product& product) {
  return schedule::element_of(s.block(product.sum).assignments[0].value->args[0]);
}

// Of the sum's length, which may differ between the entries of a batch.
int64_t depth_divisor(const Scheduler& s, const Product& product) {
  return known_divisor(s.definition(product.sum).reduction.back().extent);
}

// The widest for so many tokens, or else the narrowest; null if the target has none.
const ir::MatrixInstruction* asynchronous_instruction(const target::Target& target, ir::Element element,
                                                      int64_t tokens) {
  const ir::MatrixInstruction* chosen = nullptr;
  for (const ir::MatrixInstruction& row : target::matrix_instructions()) {
    const bool is_offered =
        row.is_asynchronous && !row.is_swizzled && row.element == element && target.has(row.feature);
    if (is_offered && (chosen == nullptr || row.n <= tokens)) chosen = &row;
  }
  return chosen;
}

bool has_packed_weights(const Scheduler& s, const Product& product) {
  return std::ranges::any_of(loads_in(s.block(product.sum).assignments[0].value->args[1]),
                             [&](const ir::Expr& load) { return s->kernel().buffer(load->name).packable; });
}

// Then memory bounds the product, and the weights lie as their owner left them, row after row.
bool skims_unpacked_weights(const Scheduler& s, const Product& product) {
  return token_count(s, product) <= kFewTokens && !has_uneven_tokens(s, product) && !has_packed_weights(s, product);
}

// An asynchronous one takes all the tokens of its tile at once, so this is the narrowest of its kind.
const ir::MatrixInstruction& choose_instruction(Scheduler& s, const Product& product) {
  if (!product.dots.empty()) return *best_matrix_instruction(s.target, ir::Element::kFP8);
  const ir::MatrixInstruction& usual = *best_matrix_instruction(s.target, element_of(s, product));
  const ir::MatrixInstruction* other = asynchronous_instruction(s.target, usual.element, 1);
  // It reads the weights' registers while it runs. Those that need no decoding are the loop's own, which the next turn
  // would overwrite.
  const bool is_decoded = s.block(product.sum).assignments[0].value->args[1]->stored != ir::Type::kF16;
  if (!is_decoded || other == nullptr || depth_divisor(s, product) % 32 != 0) return usual;
  return s->choose("matrix.asynchronous", {0, 1}, skims_unpacked_weights(s, product) ? 0 : 1) == 1 ? *other : usual;
}

// As a transposed matrix has, whose scales change with every k. Then a long step would not fit in registers.
bool has_word_for_each_term(const Scheduler& s, const Product& product) {
  const Name k = roles_of(s, product.sum).depth;
  return std::ranges::any_of(loads_in(s.block(product.sum).assignments[0].value), [&](const ir::Expr& load) {
    return bits_of(load->stored) == 32 &&
           std::ranges::any_of(load->args, [&](const ir::Expr& index) { return stride_in(index, k) == 1; });
  });
}

int weight_bits(const Scheduler& s, const Product& product) {
  return narrowest_operand_bits(s, product.dots.empty() ? product.sum : product.dots);
}

// The neighbours that a lane takes. A packed row is in order only over short stretches, so a lane takes more of each.
int64_t run_of(const Scheduler& s, const Product& product) {
  const bool is_long = product.dots.empty() && has_packed_weights(s, product);
  return std::min((is_long ? 256 : 128) / weight_bits(s, product), 32);
}

int64_t usual_step(const Scheduler& s, const Product& product, const ir::MatrixInstruction& instruction) {
  if (!product.dots.empty()) return s.extent(s.axes(product.dots).reduction);
  if (has_word_for_each_term(s, product)) return 32;
  const int bits = weight_bits(s, product);
  const int64_t lanes = MatrixTiles(s, instruction).depth_lanes();
  // A step should take a whole line of the cache from each row.
  const int64_t least = skims_unpacked_weights(s, product) ? std::clamp(1024 / bits, 64, 256) : 64;
  if (instruction.opaque || has_uneven_tokens(s, product)) return std::max(std::min(128 / bits, 32) * lanes, least);
  // A short sum of f16 gains less from long steps than it loses by their registers.
  if (bits == 16 && lanes > 1 && s.extent(roles_of(s, product.sum).depth) <= 512) return least;
  // A group waits at each step, so a lane takes the terms that it has room for.
  return std::max(32 * lanes, token_count(s, product) > kFewTokens ? std::min(least, lanes * 512 / bits) : least);
}

// Of all the `products` in a launch, were they to take the instruction and the steps of `own`.
MatrixWork work_of(Scheduler& s, const Product& own, std::span<const Product> products) {
  MatrixWork work{.tokens = token_count(s, own),
                  .is_counted = std::ranges::any_of(s.definition(own.sum).spatial, is_counted),
                  .depth = s.extent(roles_of(s, own.sum).depth),
                  .is_factored = !own.dots.empty(),
                  .instruction = &choose_instruction(s, own)};
  work.step = usual_step(s, own, *work.instruction);
  if (work.is_factored) {
    work.depth *= work.step;
  } else {
    work.step = std::gcd(work.step, depth_divisor(s, own));
  }
  for (const Product& product : products) {
    work.matrices.push_back({s.extent(roles_of(s, product.sum).row) * sum_count(s, product), batch_size(s, product)});
    work.sums = std::max(work.sums, sum_count(s, product));
    work.weight_bits = std::max(work.weight_bits, weight_bits(s, product));
  }
  return work;
}

Tiling choose_tiling(Scheduler& s, const Product& product, const MatrixWork& work) {
  const MatrixPlan plan = has_uneven_tokens(s, product) ? plan_for_experts(work) : best_plan(work, s.target);
  const int64_t tokens = power_of_two_above(token_count(s, product));
  const int64_t sums = sum_count(s, product);
  const ir::MatrixInstruction* instruction = work.instruction;
  const bool whole = instruction->is_asynchronous;
  // The decoded operand should be the larger one, since its registers can be had in any order.
  const bool swaps = whole || s->choose("matrix.swap", {0, 1}, instruction->m > instruction->n ? 1 : 0) == 1;
  const int64_t own_tokens = std::max(std::min(s->choose("matrix.tokens", {16, 32, 64, 128}, plan.tokens), tokens),
                                      swaps ? instruction->n : instruction->m);
  if (whole) instruction = asynchronous_instruction(s.target, instruction->element, own_tokens);
  const int64_t token_groups =
      std::min(ceil_div(tokens, own_tokens), s->choose("matrix.token_subgroups", {1, 2, 4}, plan.token_subgroups));
  const int64_t own_rows = std::max(s->choose("matrix.rows", {16, 32, 64, 128}, plan.rows) / power_of_two_above(sums),
                                    swaps ? instruction->m : instruction->n);
  const int64_t lanes = instruction->lanes;
  const int64_t row_groups = std::min(s->choose("matrix.row_subgroups", {1, 2, 4, 8}, plan.row_subgroups),
                                      s.target.max_threads / lanes / token_groups);

  const int64_t threads = lanes * row_groups * token_groups;
  const int64_t held = own_rows * own_tokens * sums / lanes;
  if (held > kMostSums || (held + kOtherRegisters) * threads > kGroupRegisters) {
    fail(threads, " threads have too few registers for ", held, " sums each");
  }

  MatrixTiles::Depth depth{work.step, run_of(s, product)};
  if (product.dots.empty()) {
    const int64_t size = s->choose("matrix.depth", {32, 64, 128, 256}, plan.step);
    depth = {std::gcd(depth_divisor(s, product), size), depth.run, weight_bits(s, product) <= 8};
  }
  return {.instruction = instruction,
          .tokens = {swaps ? 1 : 0, own_tokens * token_groups, token_groups, lanes * row_groups},
          .rows = {swaps ? 0 : 1, own_rows * row_groups, row_groups, lanes},
          .depth = depth,
          .threads = threads};
}

// Each step multiplies one group of codes, and adds the result times its scales. Returns the loop over the steps.
Name multiply_in_groups(Scheduler& s, const Product& product, const Roles& sum, const MatrixTiles& tiles,
                        const Tiling& tiling) {
  s->reorder({sum.depth, sum.token, sum.row});
  tiles.distribute(sum.token, tiling.tokens);
  tiles.distribute(sum.row, tiling.rows);
  s->compute_full_tile_at(product.dots, sum.depth);
  const Roles dots = roles_of(s, product.dots, true);
  s->reorder({dots.group, dots.token, dots.row});
  const Name single = tiles.multiply(dots.token, tiling.tokens, dots.row, tiling.rows, dots.depth, tiling.depth);
  s->unroll(dots.batch + Names{dots.group, single});
  return sum.depth;
}

void schedule_in_tiles(Scheduler& s, const Product& product, const Tiling& tiling) {
  const ir::MatrixInstruction& instruction = *tiling.instruction;
  const MatrixTiles tiles(s, instruction);
  const Name& multiplying = product.dots.empty() ? product.sum : product.dots;
  const Name x = loads_in(s.block(multiplying).assignments[0].value->args[0]).back()->name;
  const ir::Buffer source = s->kernel().buffer(x);
  // With the same layout on both sides, the copy moves whole words.
  if (source.argument < 0 && source.layout.digits.empty() && source.shape.size() == 2 &&
      source.shape[1] % tiling.depth.size == 0)
    tiles.lay_out(x, tiling.tokens, tiling.depth);
  Names copies = {s->cache_operand(multiplying, 0, 0)};
  for (int64_t i = 0; instruction.opaque && i < sum_count(s, product); ++i)
    copies.push_back(s->cache_operand(product.sum, i, 1));

  const Roles out = roles_of(s, product.output);
  const Names t = s->split(out.token, {tiling.tokens.size});
  const Names n = s->split(out.row, {tiling.rows.size});
  // Neighbouring groups read the same weights.
  s->reorder({n[0], t[0], t[1], n[1]});
  const bool uneven = has_uneven_tokens(s, product);
  const Name group = s->fuse(out.batch + (uneven ? Names{n[0]} : Names{n[0], t[0]}));
  s->parallel(group);
  s->compute_full_tile_at(product.sum, uneven ? t[0] : group);
  tiles.distribute(t[1], tiling.tokens);
  tiles.distribute(n[1], tiling.rows);

  const Roles r = roles_of(s, product.sum);
  s->unroll(r.batch);
  const Name step = product.dots.empty()
                        ? tiles.multiply(r.token, tiling.tokens, r.row, tiling.rows, r.depth, tiling.depth)
                        : multiply_in_groups(s, product, r, tiles, tiling);
  const int64_t bytes = tiling.tokens.size * tiling.depth.size * instruction.element_bits() / 8;
  // An expert's groups are small, and gain more from sharing a unit with others than from a second buffer.
  const bool has_room =
      !instruction.opaque && 2 * bytes <= s.target.max_shared_bytes * 2 / 3 && (instruction.is_asynchronous || !uneven);
  const bool alternates = s->choose("matrix.alternate", {0, 1}, has_room ? 1 : 0) == 1;
  for (const Name& copy : copies) {
    const bool is_x = &copy == copies.data();
    s->compute_full_tile_at(copy, step);
    s->set_scope(copy, ir::Scope::kShared);
    if (alternates) s->alternate(copy);
    tiles.lay_out(copy, is_x ? tiling.tokens : tiling.rows, tiling.depth);
    tiles.fill(copy, 1, is_x ? tiles.chunk() : tiling.depth.run, tiling.threads);
  }
  s->pipeline(step, s->choose("matrix.ahead", {0, 1, 2}, 1));
}

// A deep layer at a small batch would be a few groups that wait for step after step. Its parts are equal, so that they
// may stream.
int64_t terms_of_layer(Scheduler& s, const MatrixWork& work) {
  constexpr int64_t kTile = 128;
  constexpr int64_t kLongSum = 2048;
  if (work.depth % kTile != 0) return work.depth;
  int64_t groups = 0;
  for (const auto& [rows, batch] : work.matrices)
    groups += batch * ceil_div(work.tokens, kTile) * ceil_div(rows, kTile);
  const int64_t fit =
      work.depth < kLongSum ? 1 : s.target.compute_units / (groups * (work.tokens <= kTile / 2 ? 2 : 4));
  const int64_t parts = s->choose("matrix.parts", {1, 2, 4, 8, 16}, std::clamp<int64_t>(fit, 1, 8));
  return work.depth / divisor_up_to(work.depth / kTile, std::min(parts, work.depth / (2 * kTile)));
}

int64_t terms_of_plan(Scheduler& s, const MatrixWork& work) {
  const MatrixPlan plan = best_plan(work, s.target, 24);
  return terms_of_part(work.depth, plan.step, s->choose("matrix.parts", {1, 2, 3, 4, 6, 8, 12, 16, 24}, plan.parts));
}

}  // namespace

bool suits_matrix_instruction(const Scheduler& s, const Product& product) {
  const ir::MatrixInstruction* instruction = best_matrix_instruction(s.target, element_of(s, product));
  const Roles roles = roles_of(s, product.sum);
  if (instruction == nullptr || token_count(s, product) == 1 || s.extent(roles.depth) % instruction->k != 0)
    return false;
  const ir::Block block = s.block(product.sum);
  const ir::Expr x = block.assignments[0].value->args[0];
  const bool is_half = is_stored_as(x, ir::Type::kF16) || (x->op == ir::Op::kLoad && x->stored == ir::Type::kBF16);
  return is_half && uses(x, roles.token) && uses(x, roles.depth) && !uses(x, roles.row) &&
         std::ranges::all_of(block.assignments, [&](const ir::Assignment& assignment) {
           const ir::Expr& weight = assignment.value->args[1];
           // Rounding to bf16 would lose too much.
           const bool is_exact = is_stored_as(x, ir::Type::kF16) || is_stored_as(weight, x->stored);
           return is_exact && same(assignment.value->args[0], x) && uses(weight, roles.row) &&
                  !uses(weight, roles.token);
         });
}

bool multiplies_fp8(const Scheduler& s, const Product& product) {
  const ir::Block block = s.block(product.sum);
  const int64_t group = factor_group(block, roles_of(s, product.sum).depth);
  const std::vector<ir::Expr> factors = factors_of(block.assignments[0].value->args[0]);
  // The decoding ends in a product with a constant.
  return group != 0 && group % 64 == 0 && factors.size() > 1 && code_of_fp8(factors[0] * factors[1]);
}

void split_along_depth(Scheduler& s, std::span<Product> products) {
  constexpr int64_t kShortestSum = 512;
  const auto is_uneven = [&](const Product& product) { return has_uneven_tokens(s, product); };
  if (std::ranges::any_of(products, is_uneven) || s.extent(roles_of(s, products[0].sum).depth) < kShortestSum) return;
  const MatrixWork work = work_of(s, products[0], products);
  const int64_t terms = work.is_counted || work.tokens <= kFewTokens ? terms_of_plan(s, work) : terms_of_layer(s, work);
  for (Product& product : products) {
    if (terms == work.depth || s.extent(roles_of(s, product.sum).depth) != work.depth) continue;
    const Name partial = s->split_sum(product.sum, terms)[0];
    s->inline_block(product.sum);
    product = {.sum = partial, .output = s->cache_write(partial)};
  }
}

void schedule_on_matrix_cores(Scheduler& s, std::span<const Product> products) {
  if (products.size() == 1 && products[0].dots.empty() && schedule_streamed_product(s, products[0])) return;
  std::vector<Tiling> tilings;
  for (const Product& product : products) tilings.push_back(choose_tiling(s, product, work_of(s, product, products)));
  for (size_t i = 0; i < products.size(); ++i) schedule_in_tiles(s, products[i], tilings[i]);
}

}  // namespace treadle::schedule
