#include "schedule/rules/strided_product.h"

#include <algorithm>
#include <numeric>

#include "ir/linear.h"
#include "support/arithmetic.h"

namespace treadle::schedule {
namespace {

using ir::Expr;

// With no more tokens than these, a copy of the weights costs more than it saves.
constexpr int64_t kFewOnCpu = 48;
constexpr int64_t kFewOnGpu = 32;
constexpr int64_t kRun = 4;  // floats in 16 bytes

// Where a factor finds most of its bytes: the place of its narrowest load that follows both loops. Null if none does.
Expr place_read_by(const Scheduler& s, const Expr& factor, const Name& side, const Name& depth) {
  Expr found;
  for (const Expr& load : loads_in(factor)) {
    if (uses(load, side) && uses(load, depth) && (!found || bits_of(load->stored) < bits_of(found->stored)))
      found = load;
  }
  if (!found) return {};
  const ir::Buffer& buffer = s->kernel().buffer(found->name);
  return buffer.view ? buffer.view.place_of(found->args) : buffer.effective_layout().place_of(found->args);
}

// Whether the first turns of a loop read places that lie close together.
bool runs_along(const Expr& place, const Name& loop) {
  if (!place) return false;
  const auto at = [&](int turn) {
    return rewrite(place, [&](const Expr& node) {
      if (node->op == ir::Op::kLoad) return Expr(0);
      if (node->op != ir::Op::kVariable) return node;
      return Expr(node->name == loop ? turn : node->name.starts_with('$') ? node->bounds.high : 0);
    });
  };
  const int64_t distance = as_integer(at(2) - at(0)).value_or(0);
  return distance >= 1 && distance <= 4;
}

// A staged factor.
struct Copy {
  Name name;
  bool is_of_rows = false;
  bool along_side = false;  // whether its source runs along the tokens or rows, and not along k
  bool gathers = false;     // whether that run has breaks, as the pixels of an image have
};

std::vector<Copy> stage(Scheduler& s, const Product& product, int64_t depth) {
  const Name row = roles_of(s, product.sum).row;
  std::vector<Copy> copies;
  for (const Name& name : s->apply({"stage_factors", {product.sum}, {depth}})) {
    const Names loops = s.axes(name).spatial;
    const Name& side = loops[loops.size() - 2];
    const auto is_read_by_row = [&](const Expr& load) { return load->name == name && uses(load, row); };
    const Expr place = place_read_by(s, s.block(name).assignments[0].value, side, loops.back());
    const bool along_side = runs_along(place, side);
    copies.push_back({name, std::ranges::any_of(s.definition(product.sum).loads(), is_read_by_row), along_side,
                      along_side && !stride_in(place, side)});
  }
  return copies;
}

// Computes a copy for each turn of `step`, in panels of `panel` tokens or rows with `pitch` places for each k. Returns
// its loops, of which the last runs as its source does.
Names place_copy(Scheduler& s, const Copy& copy, const Name& step, int64_t panel, int64_t pitch) {
  s->compute_full_tile_at(copy.name, step);
  s->set_scope(copy.name, ir::Scope::kShared);
  const std::vector<int64_t> shape = s->kernel().buffer(copy.name).shape;
  const int side = static_cast<int>(shape.size()) - 2;
  ir::Layout layout{{{side + 1, 1, shape[side + 1]}, {side, 1, pitch}}};
  if (shape[side] > panel) layout.digits.insert(layout.digits.begin(), {side, panel, shape[side] / panel});
  std::erase_if(layout.digits, [](const ir::Digit& digit) { return digit.extent == 1; });
  s->set_layout(copy.name, layout);
  Names loops = s.axes(copy.name).spatial;
  if (copy.along_side) std::swap(loops[side], loops[side + 1]);
  s->reorder(loops);
  return loops;
}

// Gives each group a tile of sums. Returns the output's loops within it.
std::pair<Name, Name> tile_output(Scheduler& s, const Product& product, int64_t tokens, int64_t rows) {
  const Roles out = roles_of(s, product.output);
  const bool uneven = has_uneven_tokens(s, product);
  const Names t = s->split(out.token, {tokens});
  const Names n = s->split(out.row, {rows});
  s->reorder({n[0], t[0], t[1], n[1]});
  const Name group = s->fuse(out.batch + (uneven ? Names{n[0]} : Names{n[0], t[0]}));
  s->parallel(group);
  s->compute_full_tile_at(product.sum, uneven ? t[0] : group);
  return {t[1], n[1]};
}

// Of tiles that cover `extent` with little left over.
int64_t even_share(int64_t extent, int64_t most, int64_t unit) {
  return round_up(ceil_div(extent, ceil_div(extent, most)), unit);
}

// The sums that a CPU's registers hold: a panel of rows for a few tokens.
struct Patch {
  int64_t tokens = 1;
  int64_t rows = 1;
};

Patch choose_patch(const Scheduler& s, const Product& product) {
  const Roles r = roles_of(s, product.sum);
  const int64_t fit = std::max<int64_t>(s.target.vector_registers * 3 / 4 / sum_count(s, product), 2);
  const int64_t vectors =
      std::min(ceil_div(s.extent(r.row), s.lanes()), s.extent(r.token) == 1 ? std::min<int64_t>(fit, 4) : int64_t{2});
  return {even_share(s.extent(r.token), fit / vectors, 1), vectors * s.lanes()};
}

// Goes through a tile's patches for each `depth` terms. Returns the loop over those steps.
Name multiply_patches(Scheduler& s, const Product& product, const Patch& patch, const Patch& tile, int64_t depth) {
  s.to_lanes(s->split(tile_output(s, product, tile.tokens, tile.rows).second, {s.lanes()})[1]);
  const Roles r = roles_of(s, product.sum);
  const Names t = s->split(r.token, {patch.tokens});
  const Names n = s->split(r.row, {patch.rows / s.lanes(), s.lanes()});
  const Names k = s->split(r.depth, {depth});
  s->reorder({k[0], n[0], t[0], k[1], t[1], n[1], n[2]});
  s->unroll(r.batch + Names{t[1], n[1]});
  s.to_lanes(n[2]);
  return k[0];
}

void schedule_along_depth(Scheduler& s, const Product& product) {
  const Roles out = roles_of(s, product.output);
  const int64_t lanes = s.lanes();
  const int64_t tokens = std::min(token_count(s, product), s->choose("cpu.tokens", {1, 2, 3, 4, 6, 8, 12}, 4));
  const int64_t fit = s.target.vector_registers * 3 / 4 / (tokens * sum_count(s, product));
  const int64_t rows = std::min(s.extent(out.row), std::clamp<int64_t>(fit, 1, 4));
  const Names t = s->split(out.token, {tokens});
  const Names n = s->split(out.row, {std::min<int64_t>(ceil_div(s.extent(out.row), rows), 8), rows});
  s->reorder({n[0], t[0], n[1], t[1], n[2]});
  s->parallel(s->fuse(out.batch + Names{n[0]}));

  s->compute_full_tile_at(product.sum, n[1]);
  const Roles r = roles_of(s, product.sum);
  // Codes share their scales.
  const int64_t vectors = narrowest_operand_bits(s, product.sum) <= 8 ? std::max<int64_t>(32 / lanes, 1) : 1;
  const Names k = s->split(r.depth, {divisor_up_to(ceil_div(s.extent(r.depth), lanes), vectors), lanes});
  const Names unrolled = Names{k[1]} + r.batch + Names{r.token, r.row};
  s->reorder(Names{k[0]} + unrolled + Names{k[2]});
  s->unroll(unrolled);
  s.reduce_across_lanes(k[2]);
}

// Short steps over long runs of rows, which the processor sees coming.
void schedule_along_rows(Scheduler& s, const Product& product) {
  const Roles r = roles_of(s, product.sum);
  const Patch patch = choose_patch(s, product);
  const int64_t most = std::clamp<int64_t>(s.extent(r.row) / s.target.compute_units, 128, 1024);
  multiply_patches(s, product, patch, {patch.tokens, even_share(s.extent(r.row), most, patch.rows)},
                   divisor_up_to(s.extent(r.depth), 8));
}

// A step's copies stay in the second-level cache, and a panel of them in the first.
void tile_on_cpu(Scheduler& s, const Product& product) {
  const Roles r = roles_of(s, product.sum);
  const Patch patch = choose_patch(s, product);
  const int64_t tokens = s->choose("tile.tokens", {24, 48, 96, 192}, has_uneven_tokens(s, product) ? 48 : 96);
  const Patch tile = {even_share(s.extent(r.token), tokens, patch.tokens),
                      even_share(s.extent(r.row), s->choose("tile.rows", {64, 128, 256}, 128), patch.rows)};
  const int64_t depth = has_fixed_depth(s, product)
                            ? even_share(s.extent(r.depth), s->choose("tile.depth", {64, 128, 256}, 256), s.lanes())
                            : 64;
  const std::vector<Copy> copies = stage(s, product, depth);
  const Name step = multiply_patches(s, product, patch, tile, depth);
  for (const Copy& copy : copies) {
    // Tokens are only broadcast, so they may lie as their source does.
    const int64_t width = copy.is_of_rows ? patch.rows : copy.along_side ? tile.tokens : 1;
    const Names loops = place_copy(s, copy, step, width, width);
    const Names parts = s->split(loops.back(), {std::gcd(s.lanes(), s.extent(loops.back()))});
    // Then the lanes' share of the index is worked out once.
    if (copy.gathers) s->reorder({parts[0], loops[loops.size() - 2]});
    s.to_lanes(parts[1]);
  }
}

// The threads of a group stand in a square, and each keeps a few tokens by a few rows in registers.
void tile_on_gpu(Scheduler& s, const Product& product) {
  const Roles whole = roles_of(s, product.sum);
  const int64_t sums = sum_count(s, product);
  const int64_t tokens =
      std::min(power_of_two_above(s.extent(whole.token)), s->choose("tile.tokens", {16, 32, 64, 128}, 64));
  int64_t rows = std::min(power_of_two_above(s.extent(whole.row)),
                          s->choose("tile.rows", {32, 64, 128}, 128) / power_of_two_above(sums));
  const int64_t other_tiles = batch_size(s, product) * ceil_div(s.extent(whole.token), tokens);
  while (rows > 32 && other_tiles * ceil_div(s.extent(whole.row), rows) < s.target.compute_units) rows /= 2;
  const int64_t bits = narrowest_operand_bits(s, product.sum);
  int64_t depth = s->choose("tile.depth", {8, 16, 32, 64}, bits < 32 || tokens < 16 ? 32 : 16);
  while (depth * (tokens + kRun + (rows + kRun) * sums) * 4 > s.target.max_shared_bytes) depth /= 2;
  const int64_t down = std::min<int64_t>(tokens, 16);
  const int64_t across = std::min(rows, std::min(256, s.target.max_threads) / down);

  const auto deal = [&](const Name& loop, int64_t threads, int64_t stride, int64_t run = kRun) {
    const Names parts = s->split(loop, {threads, std::min(run, s.extent(loop) / threads)});
    s.to_lanes(parts[1], stride);
    s->unroll({parts[0], parts[2]});
  };
  const std::vector<Copy> copies = stage(s, product, depth);
  const auto [token, row] = tile_output(s, product, tokens, rows);
  deal(token, down, across);
  deal(row, across, 1);
  const Roles r = roles_of(s, product.sum);
  const Names k = s->split(r.depth, {std::min(depth, kRun * 2)});
  const Names steps = s->split(k[0], {depth / s.extent(k[1])});
  s->reorder({steps[0], steps[1], k[1], r.token, r.row});
  deal(r.token, down, across);
  deal(r.row, across, 1);
  s->unroll(r.batch + Names{k[1]});
  for (const Copy& copy : copies) {
    // The spare places move each k to other banks.
    const int64_t size = copy.is_of_rows ? rows : tokens;
    const Name points = s->fuse(place_copy(s, copy, steps[0], size, size + kRun));
    deal(points, std::min(down * across, size * depth), 1, bits < 32 ? 2 * kRun : kRun);
  }
  s->pipeline(steps[0], s->choose("tile.ahead", {0, 1}, 1));
}

Reading reading_of(const Scheduler& s, const Product& product) {
  const bool is_gpu = s.target.is_gpu();
  if (!has_fixed_depth(s, product) || token_count(s, product) > (is_gpu ? kFewOnGpu : kFewOnCpu))
    return Reading::kInTiles;
  const Roles r = roles_of(s, product.sum);
  const std::vector<Expr> factors = s.block(product.sum).assignments[0].value->args;
  const Expr& weight = factors[uses(factors[0], r.row) ? 0 : 1];
  const Expr place = place_read_by(s, weight, r.row, r.depth);
  if (runs_along(place, r.depth) && !runs_along(place, r.row))
    return is_gpu ? Reading::kAsPacked : Reading::kAlongDepth;
  const bool fills_vectors = !is_gpu && place && stride_in(place, r.row) == 1 && s.extent(r.row) % s.lanes() == 0;
  return fills_vectors ? Reading::kAlongRows : Reading::kInTiles;
}

}  // namespace

bool is_strided(const Scheduler& s, const Product& product) {
  const Roles r = roles_of(s, product.sum);
  if (r.token.empty()) return false;
  bool reads_a_view = false;
  for (const ir::Assignment& assignment : s.block(product.sum).assignments) {
    if (assignment.value->op != ir::Op::kMul || assignment.value->type != ir::Type::kF32) return false;
    for (const Expr& factor : assignment.value->args) {
      if (uses(factor, r.token) == uses(factor, r.row)) return false;
      for (const Expr& load : uses(factor, r.row) ? loads_in(factor) : std::vector<Expr>())
        reads_a_view |= static_cast<bool>(s->kernel().buffer(load->name).view);
    }
  }
  return reads_a_view;
}

Reading choose_reading(const Scheduler& s, std::span<const Product> products) {
  Reading reading = Reading::kAsPacked;
  for (const Product& product : products) {
    if (!is_strided(s, product)) return Reading::kAsPacked;
    reading = std::max(reading, reading_of(s, product));
  }
  return reading;
}

void schedule_strided(Scheduler& s, const Product& product, Reading reading) {
  if (reading == Reading::kAlongDepth) return schedule_along_depth(s, product);
  if (reading == Reading::kAlongRows) return schedule_along_rows(s, product);
  s.target.is_gpu() ? tile_on_gpu(s, product) : tile_on_cpu(s, product);
}

}  // namespace treadle::schedule
