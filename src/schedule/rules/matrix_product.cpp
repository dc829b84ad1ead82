// A contraction on matrix cores. A group takes a tile of tokens by rows and steps through k. Its tokens pass through
// shared memory. Weights are decoded straight into the instruction's registers, or into shared memory if it is opaque.
#include <algorithm>
#include <numeric>

#include "ir/fp8.h"
#include "ir/linear.h"
#include "schedule/padding.h"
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

// In a lane, and in a group. Past these a driver spills, and takes very long to compile.
constexpr int64_t kMostSums = 128;
constexpr int64_t kOtherRegisters = 64;
constexpr int64_t kGroupRegisters = 65536;
// The usual rows of a group, by which groups are counted before their tile is chosen.
constexpr int64_t kTile = 128;
// Up to this many, reading the weights bounds a product.
constexpr int64_t kFewTokens = 32;

struct Tiling {
  Side tokens;
  Side rows;
  MatrixTiles::Depth depth;
  int64_t threads = 1;
};

ir::Element element_of(const Scheduler& s, const Product& product) {
  return schedule::element_of(s.block(product.sum).assignments[0].value->args[0]);
}

bool has_siblings(const Scheduler& s, const Product& product, int64_t all_rows) {
  return all_rows > s.extent(roles_of(s, product.sum).row) * sum_count(s, product) * batch_size(s, product);
}

// Then memory bounds the product, and the weights lie as their owner left them, row after row.
bool skims_unpacked_weights(const Scheduler& s, const Product& product) {
  const std::vector<ir::Expr> loads = loads_in(s.block(product.sum).assignments[0].value->args[1]);
  return token_count(s, product) <= kFewTokens && !has_uneven_tokens(s, product) &&
         std::ranges::none_of(loads, [&](const ir::Expr& load) { return s->kernel().buffer(load->name).packable; });
}

// An expert has few, whatever its bound.
bool has_many_tokens(const Scheduler& s, const Product& product) {
  return token_count(s, product) > kFewTokens && !has_uneven_tokens(s, product);
}

// For each unit of the device, in tiles of the usual rows. A group mostly waits for its next step, so narrower tiles
// gain while units are idle.
double groups_per_unit(const Scheduler& s, const Product& product, int64_t all_rows, int64_t tile_tokens) {
  return static_cast<double>(ceil_div(token_count(s, product), tile_tokens) * ceil_div(all_rows, kTile)) /
         static_cast<double>(s.target.compute_units);
}

// A second sum, or siblings' epilogues, take the registers that a larger tile would need.
bool is_crowded(const Scheduler& s, const Product& product, int64_t all_rows) {
  return sum_count(s, product) > 1 || has_siblings(s, product, all_rows);
}

int64_t asynchronous_tokens(const Scheduler& s, const Product& product, int64_t all_rows) {
  // An expert seldom fills the widest tile.
  if (has_uneven_tokens(s, product)) return 64;
  if (groups_per_unit(s, product, all_rows, 32) <= 1) return 32;
  const bool fills_widest = token_count(s, product) >= 512 && groups_per_unit(s, product, all_rows, 128) >= 2;
  return fills_widest && !is_crowded(s, product, all_rows) ? 128 : 64;
}

// An asynchronous instruction takes all the tokens of its tile at once.
const ir::MatrixInstruction& choose_instruction(Scheduler& s, const Product& product, int64_t all_rows) {
  if (!product.dots.empty()) return *best_matrix_instruction(s.target, ir::Element::kFP8);
  const ir::MatrixInstruction* chosen = best_matrix_instruction(s.target, element_of(s, product));
  const auto is_offered = [&](const ir::MatrixInstruction& row) {
    return row.is_asynchronous && !row.is_swizzled && row.element == chosen->element && s.target.has(row.feature);
  };
  // It reads the weights' registers while it runs. Those that need no decoding are the loop's own, which the next turn
  // would overwrite.
  const bool is_decoded = s.block(product.sum).assignments[0].value->args[1]->stored != ir::Type::kF16;
  if (!is_decoded || std::ranges::none_of(target::matrix_instructions(), is_offered) ||
      s.extent(roles_of(s, product.sum).depth) % 32 != 0 ||
      s->choose("matrix.asynchronous", {0, 1}, skims_unpacked_weights(s, product) ? 0 : 1) == 0) {
    return *chosen;
  }
  const int64_t fit = asynchronous_tokens(s, product, all_rows);
  const int64_t tokens =
      std::min(s->choose("matrix.tokens", {16, 32, 64, 128}, fit), power_of_two_above(token_count(s, product)));
  for (const ir::MatrixInstruction& row : target::matrix_instructions()) {
    if (is_offered(row) && (!chosen->is_asynchronous || row.n <= tokens)) chosen = &row;
  }
  return *chosen;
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

MatrixTiles::Depth choose_depth(Scheduler& s, const Product& product, const ir::MatrixInstruction& instruction,
                                bool has_spare_registers) {
  const int bits = weight_bits(s, product);
  const int64_t run = std::min(128 / bits, 32);
  if (!product.dots.empty()) return {s.extent(s.axes(product.dots).reduction), run};
  const int64_t lanes = MatrixTiles(s, instruction).depth_lanes();
  // A step should take a whole line of the cache from each row.
  const int64_t least = skims_unpacked_weights(s, product) ? std::clamp(1024 / bits, 64, 256) : 64;
  int64_t fit = std::max(run * lanes, least);
  // With many tokens, a group waits at each step for its copy of them. So a lane takes the terms that it has room for.
  if (has_many_tokens(s, product) && !instruction.opaque)
    fit = std::max(lanes * (has_spare_registers ? 64 : 32), std::min<int64_t>(least, lanes * 512 / bits));
  const int64_t size = s->choose("matrix.depth", {32, 64, 128, 256}, has_word_for_each_term(s, product) ? 32 : fit);
  return {std::gcd(s.extent(roles_of(s, product.sum).depth), size), run, bits <= 8};
}

Tiling choose_tiling(Scheduler& s, const Product& product, const ir::MatrixInstruction& instruction, int64_t all_rows) {
  const int64_t tokens = token_count(s, product);
  const int64_t sums = sum_count(s, product);
  const int64_t lanes = instruction.lanes;
  const bool whole = instruction.is_asynchronous;
  // The decoded operand should be the larger one, since its registers can be had in any order.
  const bool swaps = whole || s->choose("matrix.swap", {0, 1}, instruction.m > instruction.n ? 1 : 0) == 1;
  const int64_t least_tokens = swaps ? instruction.n : instruction.m;
  const int64_t least_rows = swaps ? instruction.m : instruction.n;

  const bool uneven = has_uneven_tokens(s, product);
  // Decoding takes registers, so that fewer groups of a wide tile share a unit.
  const bool is_small = !uneven && groups_per_unit(s, product, all_rows, 64) < (weight_bits(s, product) < 16 ? 1.5 : 1);
  const int64_t wanted_tokens =
      whole ? least_tokens
            : s->choose("matrix.tokens", {16, 32, 64, 128}, is_small ? 32 : std::min<int64_t>(2 * lanes, 64));
  const int64_t own_tokens = std::max(std::min(wanted_tokens, power_of_two_above(tokens)), least_tokens);
  const int64_t token_groups = std::min(ceil_div(power_of_two_above(tokens), own_tokens),
                                        s->choose("matrix.token_subgroups", {1, 2, 4}, instruction.opaque ? 2 : 1));
  // An expert has few tokens, so more rows must share each copy of them.
  const int64_t asked_rows = s->choose("matrix.rows", {16, 32, 64, 128}, whole && uneven ? 128 : 32);
  int64_t own_rows = std::max(asked_rows / power_of_two_above(sums), least_rows);
  const auto too_few = [&](int64_t row_groups) {
    return ceil_div(tokens, own_tokens * token_groups) * all_rows / (own_rows * row_groups * sums) <
           s.target.compute_units * 3 / 4;
  };
  // With many tokens, copying them is much of a group's work, and more threads should share it.
  const bool is_large =
      !instruction.opaque && lanes == 32 && tokens > own_tokens && !uneven && !is_small && !too_few(8);
  // Crowded groups of two teams would each have a unit to itself.
  const bool is_tight = has_many_tokens(s, product) && is_crowded(s, product, all_rows);
  const int64_t usual_groups = whole ? (is_tight ? 1 : 2) : (is_large ? 8 : 4);
  int64_t row_groups = std::min(s->choose("matrix.row_subgroups", {1, 2, 4, 8}, usual_groups),
                                s.target.max_threads / lanes / token_groups);

  // Smaller tiles, until most of the device has work.
  while (own_rows > least_rows && too_few(row_groups)) own_rows /= 2;
  while (row_groups > (whole ? 1 : 2) && too_few(row_groups)) row_groups /= 2;

  const int64_t threads = lanes * row_groups * token_groups;
  const int64_t held = own_rows * own_tokens * sums / lanes;
  if (held > kMostSums || (held + kOtherRegisters) * threads > kGroupRegisters) {
    fail(threads, " threads have too few registers for ", held, " sums each");
  }

  const bool has_unit = whole && groups_per_unit(s, product, all_rows, own_tokens) <= 1;
  return {.tokens = {swaps ? 1 : 0, own_tokens * token_groups, token_groups, lanes * row_groups},
          .rows = {swaps ? 0 : 1, own_rows * row_groups, row_groups, lanes},
          .depth = choose_depth(s, product, instruction, has_unit && !is_tight),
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

// Of a sum that has so many `groups` when it is whole.
int64_t useful_parts(const Scheduler& s, const Product& product, int64_t groups) {
  constexpr int64_t kLongSum = 2048;
  const int64_t units = s.target.compute_units;
  const int64_t tokens = token_count(s, product);
  const int64_t depth = s.extent(roles_of(s, product.sum).depth);
  // Few tokens only stream the weights, which takes many loads in flight, and their partial sums are few.
  if (tokens <= kFewTokens) return power_of_two_above(2 * units / groups);
  // A prompt may fill half of its groups. Each token adds to the partial sums, so more tokens need longer parts.
  if (std::ranges::any_of(s.definition(product.sum).spatial, is_counted))
    return std::min(power_of_two_above(3 * units / (2 * groups)), depth / (4 * tokens));
  // A deep layer at a small batch would be a few groups that wait for step after step. It is worth a further launch.
  return depth < kLongSum ? 1 : units / (groups * (tokens <= kTile / 2 ? 2 : 4));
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
  constexpr int64_t kShortestPart = 256;
  int64_t groups = 0;
  for (const Product& product : products) {
    if (has_uneven_tokens(s, product)) return;
    groups += batch_size(s, product) * ceil_div(token_count(s, product), kTile) *
              ceil_div(s.extent(roles_of(s, product.sum).row) * sum_count(s, product), kTile);
  }
  const int64_t depth = s.extent(roles_of(s, products[0].sum).depth);
  if (depth % kTile != 0 || depth < 2 * kShortestPart) return;
  const int64_t fit = std::clamp<int64_t>(useful_parts(s, products[0], groups), 1, 8);
  const int64_t parts =
      divisor_up_to(depth / kTile, std::min(s->choose("matrix.parts", {1, 2, 4, 8, 16}, fit), depth / kShortestPart));
  for (Product& product : products) {
    if (parts == 1 || s.extent(roles_of(s, product.sum).depth) != depth) continue;
    const Name partial = s->split_sum(product.sum, parts)[0];
    s->inline_block(product.sum);
    product = {.sum = partial, .output = s->cache_write(partial)};
  }
}

void schedule_on_matrix_cores(Scheduler& s, const Product& product, int64_t rows) {
  if (product.dots.empty() && !has_siblings(s, product, rows) && schedule_streamed_product(s, product)) return;
  const ir::MatrixInstruction& instruction = choose_instruction(s, product, rows);
  const MatrixTiles tiles(s, instruction);
  const Tiling tiling = choose_tiling(s, product, instruction, rows);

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

}  // namespace treadle::schedule
