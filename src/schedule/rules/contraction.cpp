// out[..., token, row] = epilogue(sum over k of x[..., token, k] * weight[..., row, k])
//
// On a CPU, vector lanes hold rows, and x is broadcast. On a GPU, the lanes of a subgroup share the k axis of a few
// rows, so that each reads 16 bytes at a time. A sum of scaled integers is factored into dot instructions.
#include <algorithm>
#include <numeric>

#include "ir/linear.h"
#include "schedule/rules/rules.h"
#include "schedule/rules/strided_product.h"
#include "support/arithmetic.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

// The elementwise block that alone reads `sum`, in place. A copy is made if there is none.
Name output_of(Scheduler& s, const Name& sum) {
  const Names readers = s.readers(sum);
  if (readers.size() == 1 && !s.writes_argument(sum)) {
    const ir::Definition reader = s.definition(readers[0]);
    const std::set<Name> results = s.writes(sum);
    const auto in_place = [&](const ir::Expr& load) {
      return !results.contains(load->name) || reader.reads_in_place(load);
    };
    const auto other_sum = [&](const Name& block) {
      return block != sum && s.definition(block).is_contraction() &&
             std::ranges::count(s.readers(block), readers[0]) != 0;
    };
    if (reader.reduction.empty() && same_extents(reader.spatial, s.definition(sum).spatial) &&
        std::ranges::all_of(reader.loads(), in_place) && std::ranges::none_of(s.root_blocks(), other_sum)) {
      return readers[0];
    }
  }
  return s->cache_write(sum);
}

// Splits the token loop, if there is one. Missing parts are empty lists.
std::vector<Names> split_tokens(Scheduler& s, const Roles& roles, const std::vector<int64_t>& factors) {
  std::vector<Names> parts(factors.size() + 1);
  if (roles.token.empty()) return parts;
  const Names loops = s->split(roles.token, factors);
  for (size_t i = 0; i < loops.size(); ++i) parts[i] = {loops[i]};
  return parts;
}

// Unrolls one group's integer sums into dot instructions, on `lanes` rows at a time.
void schedule_dots(Scheduler& s, const Name& dots, int64_t lanes, int64_t lane_bytes) {
  const Roles r = roles_of(s, dots, true);
  const target::DotInstruction& instruction = best_dot_instruction(s.target, r.token.empty() ? 1 : s.extent(r.token));
  const Names k = s->split(r.depth, {instruction.depth});
  const Names rows = s->split(r.row, {lanes});
  const bool is_tiled = instruction.tokens > 1;
  const Names tokens = is_tiled ? s->split(r.token, {instruction.tokens}) : r.tokens();
  const Names across = is_tiled ? Names{tokens[1], rows[1]} : Names{rows[1]};
  const Names outer = r.batch + Names{r.group};
  const Names tile = (is_tiled ? Names{tokens[0]} : tokens) + Names{rows[0]};
  // A CPU goes round the tile for each word of weights, so that no sum waits for itself.
  s->reorder(outer + (lanes > 1 ? Names{k[0]} + tile : tile + Names{k[0]}) + across + Names{k[1]});
  s->unroll(outer + tile + k);
  s.to_lanes(is_tiled ? s->fuse(across) : rows[1]);
  s.pack_operands(dots, [=](const ir::Buffer&) { return lane_bytes; });
  s->tensorize(k[1], Name(instruction.name));
}

// Splits the loop over k where x's index has digits of it, as a convolution's has its taps, so that no turn divides.
Names split_into_digits(Scheduler& s, const Name& sum, const Name& k) {
  const ir::Expr x = s.block(sum).assignments[0].value->args[0];
  std::set<int64_t, std::greater<>> strides;
  visit(x, [&](const ir::Expr& node) {
    const bool divides = node->op == ir::Op::kDiv || node->op == ir::Op::kMod;
    if (x->op == ir::Op::kLoad && divides && node->args[0]->op == ir::Op::kVariable && node->args[0]->name == k)
      strides.insert(as_integer(node->args[1]).value_or(1));
  });
  Names loops = {k};
  for (const int64_t stride : strides) {
    const Name last = loops.back();
    if (stride == 1 || s.extent(last) % stride != 0) continue;
    loops.pop_back();
    loops = loops + s->split(last, {stride});
  }
  return loops;
}

// A layer of a network may have very few rows for its tokens, so that the tokens too must be shared out finely and
// evenly. A language model's layers are wide, and its count is often far below its bound.
bool shares_out_tokens(const Scheduler& s, const Product& product) {
  const std::vector<ir::Loop> axes = s.definition(product.sum).spatial;
  return product.dots.empty() && token_count(s, product) > 1 && !has_uneven_tokens(s, product) &&
         !is_counted(axes[axes.size() - 2]);
}

// A token less, where that leaves a twentieth less over.
int64_t even_tile(int64_t tokens, int64_t fit) {
  return fit > 4 && round_up(tokens, fit - 1) * 20 < round_up(tokens, fit) * 19 ? fit - 1 : fit;
}

// At most `most` of the `tiles` for a group, so that each thread gets several groups of about one size.
int64_t even_block(const Scheduler& s, int64_t tiles, int64_t most, int64_t panels) {
  constexpr int64_t kGroupsForThread = 6;
  const int64_t wanted = std::min(ceil_div(kGroupsForThread * s.target.compute_units, panels), ceil_div(tiles, 2));
  return ceil_div(tiles, std::max(ceil_div(tiles, most), wanted));
}

void schedule_on_cpu(Scheduler& s, const Product& product) {
  const int64_t lanes = s.lanes();
  const int64_t tokens = token_count(s, product);
  const int64_t sums = sum_count(s, product);
  const bool factored = !product.dots.empty();
  const Roles out = roles_of(s, product.output);
  const int64_t streams = factored ? 2 : s.target.vector_registers / 8;
  // AVX2 multiplies whole bytes in several steps, so more rows should share each token's part of them.
  const bool is_laborious = factored && s.target.vector_registers <= 16 && narrowest_operand_bits(s, product.dots) == 8;
  const int64_t vectors =
      std::min(ceil_div(s.extent(out.row), lanes),
               s->choose("cpu.vectors", {1, 2, 4}, is_laborious ? streams : ceil_div(streams, sums)));
  // A quarter of the registers hold operands. A factored product has an integer and a real sum for each point, but
  // decoding a word costs more than to spill the real ones.
  const int64_t room = s.target.vector_registers * 3 / 4 / (vectors * sums);
  const int64_t fit = factored ? std::max<int64_t>(room / 2, 6) : std::max<int64_t>(room, 1);
  const bool shares_out = shares_out_tokens(s, product);
  const int64_t tile =
      std::min(tokens, s->choose("cpu.tokens", {1, 2, 3, 4, 6, 8, 12}, shares_out ? even_tile(tokens, fit) : fit));
  // The tokens of one pass over the weights should stay in the second-level cache.
  const int64_t token_bytes = s.extent(roles_of(s, product.sum).depth) * 4 / (factored ? 3 : 1);
  const int64_t block_bytes = s->choose("cpu.block_kb", {128, 256, 512, 1024}, 256) * 1024;
  const bool uneven = has_uneven_tokens(s, product);
  int64_t tiles = uneven ? 1
                         : std::clamp<int64_t>(block_bytes / (token_bytes * tile),
                                               std::min<int64_t>(4, ceil_div(tokens, tile)), ceil_div(tokens, tile));
  const int64_t panels = batch_size(s, product) * ceil_div(s.extent(out.row), vectors * lanes);
  if (shares_out) tiles = even_block(s, ceil_div(tokens, tile), tiles, panels);

  const std::vector<Names> t = split_tokens(s, out, {tiles, tile});
  const Names n = s->split(out.row, {1, vectors, lanes});
  s->reorder((uneven ? Names{n[0]} + t[0] : t[0] + Names{n[0]}) + t[1] + Names{n[1]} + t[2] + Names{n[2], n[3]});
  s->parallel(s->fuse(out.batch + (uneven ? Names() : t[0]) + Names{n[0]}));
  s->unroll(t[2] + Names{n[2]});
  s.to_lanes(n[3]);

  s->compute_full_tile_at(product.sum, n[1]);
  const Roles r = roles_of(s, product.sum);
  const Names rows = s->split(r.row, {lanes});
  const Names k = factored ? Names{r.depth} : split_into_digits(s, product.sum, r.depth);
  s->reorder(k + r.batch + r.tokens() + rows);
  if (k.size() > 1) s.unroll_if_short(k.back(), 4);
  s->unroll(r.batch + r.tokens() + Names{rows[0]});
  s.to_lanes(rows[1]);
  const auto element_bytes = [](const ir::Buffer& buffer) { return bits_of(buffer.type) / 8; };
  s.pack_operands(product.sum, element_bytes);

  const Name streaming = factored ? product.dots : product.sum;
  if (factored) {
    s->compute_full_tile_at(product.dots, r.depth);
    schedule_dots(s, product.dots, lanes, 4);
  }
  const int64_t distance = s->choose("cpu.prefetch", {0, 512, 1024, 2048, 4096}, 2048);
  for (const Name& buffer : s.reads(streaming)) {
    if (s->kernel().buffer(buffer).packable) s->prefetch(buffer, distance);
  }
}

// The terms that a lane loads at once.
int64_t run_of(const Scheduler& s, const Product& product) {
  return product.dots.empty() ? 128 / narrowest_operand_bits(s, product.sum) : 1;
}

// As many as share a row with little left over, since the weights are padded to a whole turn of the lanes.
int64_t lanes_of_row(const Scheduler& s, const Product& product) {
  const int64_t runs = ceil_div(s.extent(roles_of(s, product.sum).depth), run_of(s, product));
  int64_t lanes =
      std::min({s.lanes(), s->choose("gpu.lanes", {4, 8, 16, 32, 64}, s.lanes()), power_of_two_above(runs)});
  while (lanes > 4 && round_up(runs, lanes) * 8 > runs * 9) lanes /= 2;
  return lanes;
}

// The turns of a lane's sum whose operands may all be loaded at once, and so must fit in registers.
int64_t usual_unrolling(const Scheduler& s, const Product& product, bool is_sparse) {
  constexpr int64_t kMostTerms = 64;
  const bool early = s->kernel().starts_early;
  if (token_count(s, product) > 1) return early && is_sparse ? 2 : 1;
  if (early && is_sparse) return 16;
  // Early starts hide the wait instead, as long as the next kernel finds registers beside this one's.
  if (early && !product.dots.empty()) return 1;
  return std::min<int64_t>(16, power_of_two_above(ceil_div(kMostTerms, run_of(s, product) * sum_count(s, product))));
}

// What the products of one launch have in common.
struct Launch {
  int64_t threads = 1;
  int64_t lanes_per_unit = 1;  // with few, each has registers to spare, and little hides its waits
  size_t products = 1;
};

// The points of the result that one team of lanes sums at once.
struct TeamTile {
  int64_t tokens = 1;
  int64_t rows = 1;
};

TeamTile choose_team_tile(Scheduler& s, const Product& product, const Launch& launch, int64_t steps) {
  const int64_t tokens = token_count(s, product);
  const int64_t sums = sum_count(s, product);
  const bool factored = !product.dots.empty();
  // A small batch takes more groups while there are few. Else more rows of plain weights share each load of it.
  const bool is_small_batch = tokens > 1 && tokens <= 4;
  const bool has_few_rows = launch.lanes_per_unit * sums <= 768;
  const int64_t tile =
      std::min(tokens, s->choose("gpu.tokens", {1, 2, 4, 8, 16}, is_small_batch && has_few_rows ? 2 : 8));
  const bool is_plain = !factored && narrowest_operand_bits(s, product.sum) >= 16;
  const int64_t usual_rows = is_small_batch && !has_few_rows && is_plain ? 4 : std::max<int64_t>(2 / sums, 1);
  // Where units are idle anyway, fewer groups repeat a long prologue, and two rows of narrow codes share its loads.
  const bool pairs_rows = s->kernel().starts_early && launch.products == 1 && launch.lanes_per_unit <= 384 &&
                          steps > 6 && factored && narrowest_operand_bits(s, product.dots) <= 4;
  return {tile, s->choose("gpu.rows", {1, 2, 4}, tile > 1 || pairs_rows ? usual_rows : 1)};
}

// Returns the group loop.
Name schedule_on_gpu(Scheduler& s, const Product& product, const Launch& launch, int64_t share_of_groups) {
  const int64_t tokens = token_count(s, product);
  const bool factored = !product.dots.empty();
  const bool is_sparse = launch.lanes_per_unit <= 512;
  const Roles out = roles_of(s, product.output);
  const int64_t run = run_of(s, product);
  const int64_t lanes = lanes_of_row(s, product);
  const int64_t teams = launch.threads / lanes;
  const int64_t steps = ceil_div(s.extent(roles_of(s, product.sum).depth), lanes * run);
  const auto [tile, together] = choose_team_tile(s, product, launch, steps);
  const int64_t turns = tokens > 1 ? 1 : ceil_div(s.extent(out.row), share_of_groups * teams * together);

  const std::vector<Names> t = split_tokens(s, out, {tile});
  const Names n = s->split(out.row, {turns, teams, together});
  s->reorder(Names{n[0]} + t[0] + Names{n[1], n[2]} + t[1] + Names{n[3]});
  Name group = s->fuse(out.batch + Names{n[0]} + (has_uneven_tokens(s, product) ? Names() : t[0]));
  s->parallel(group);
  s->bind(n[2], lanes);
  // A kernel that starts early can load its first weights while it waits, if they fit in registers.
  const int64_t held = steps * sum_count(s, product) * together * std::min<int64_t>(turns, 2);
  const bool holds_all =
      is_sparse && factored && held * narrowest_operand_bits(s, product.dots) <= (launch.threads <= 256 ? 128 : 96);
  const bool has_room = holds_all || held <= 8;
  if (tokens == 1) s->pipeline(n[1], s->choose("gpu.ahead", {0, 1}, s->kernel().starts_early && has_room ? 1 : 0));
  s->unroll(t[1] + Names{n[3]});

  s->compute_full_tile_at(product.sum, n[2]);
  const Roles r = roles_of(s, product.sum);
  const int64_t most = s->choose("gpu.unroll", {1, 2, 4, 8, 16}, usual_unrolling(s, product, is_sparse));
  const Names k = s->split(r.depth, {divisor_up_to(steps, most), lanes, run});
  const Names points = r.batch + r.tokens() + Names{r.row};
  s->reorder(Names{k[0], k[1], k[2]} + points + Names{k[3]});
  s->unroll(Names{k[1], k[3]} + points);
  s->pad(product.sum);
  s.reduce_across_lanes(k[2]);
  // Scales that stay in the order of k take more loads here, and fewer sectors where a tile of rows reads them.
  const bool in_order = factored && s->choose("gpu.scales_in_order", {0, 1}, 0) == 1;
  s.pack_operands(product.sum, [=](const ir::Buffer&) { return in_order ? 0 : 16; });
  if (factored) {
    s->compute_full_tile_at(product.dots, k[2]);
    schedule_dots(s, product.dots, 1, 16);
  }
  return group;
}

// With `staged`, every group computes the blocks that are still at the root, so there are few groups, and large ones.
void schedule_all_on_gpu(Scheduler& s, const std::vector<Product>& products, int64_t rows, bool staged) {
  const int64_t lanes_per_unit =
      rows / sum_count(s, products[0]) * lanes_of_row(s, products[0]) / s.target.compute_units;
  // Unless large ones would leave most units idle.
  const int64_t fit = staged ? std::clamp<int64_t>(power_of_two_above(2 * lanes_per_unit), 128, 512) : 128;
  const int64_t threads =
      std::min<int64_t>(s.target.max_threads, s->choose("gpu.threads", {64, 128, 256, 512, 1024}, fit));
  const int64_t groups =
      s.target.compute_units * s->choose("gpu.groups_per_unit", {1, 2, 3, 4, 6, 8, 16, 1024}, staged ? 2 : 1024);
  Names group_loops;
  for (const Product& product : products) {
    const int64_t share = groups * s.extent(roles_of(s, product.sum).row) * sum_count(s, product) / rows;
    group_loops.push_back(
        schedule_on_gpu(s, product, {threads, lanes_per_unit, products.size()}, std::max<int64_t>(share, 1)));
  }
  for (const Name& loop : staged ? group_loops : Names()) s.stage_in_group(s.root_blocks(), loop, threads);
}

int64_t bytes_of(const Scheduler& s, const Names& blocks) {
  int64_t bytes = 0;
  for (const Name& block : blocks) {
    for (const Name& buffer : s.writes(block)) bytes += s->kernel().buffer(buffer).bytes();
  }
  return bytes;
}

}  // namespace

bool schedule_contractions(Scheduler& s) {
  std::vector<Product> products;
  for (const Name& block : s.root_blocks()) {
    const ir::Definition definition = s.definition(block);
    if (definition.is_contraction() && definition.reduction.size() == 1 &&
        (has_fixed_depth(s, {block}) || is_strided(s, {block}))) {
      products.push_back({block});
    }
  }
  if (products.empty()) return false;
  for (Product& product : products) product.output = output_of(s, product.sum);

  const bool has_fp8_instruction =
      best_matrix_instruction(s.target, ir::Element::kFP8) != nullptr && token_count(s, products[0]) > 1;
  const auto takes_halves = [&](const Product& product) {
    return suits_matrix_instruction(s, product) &&
           (has_fixed_depth(s, product) || known_divisor(s.definition(product.sum).reduction[0].extent) % 64 == 0);
  };
  const bool on_matrix_cores = std::ranges::all_of(
      products, [&](const Product& p) { return takes_halves(p) || (has_fp8_instruction && multiplies_fp8(s, p)); });
  if (std::ranges::all_of(products, [&](const Product& p) { return takes_halves(p) && has_fixed_depth(s, p); }))
    split_along_depth(s, products);
  const Reading reading = on_matrix_cores ? Reading::kAsPacked : choose_reading(s, products);

  Names own;
  int64_t rows = 0;
  for (Product& product : products) {
    const bool has_codes = on_matrix_cores ? !takes_halves(product) : !multiplies_fp8(s, product);
    const bool may_factor = has_codes && reading == Reading::kAsPacked;
    int64_t group = !may_factor ? 0 : factor_group(s.block(product.sum), s.axes(product.sum).reduction);
    // A caller's scale may serve a whole row.
    if (group != 0 && is_strided(s, product)) group = std::gcd<int64_t>(group, on_matrix_cores ? 128 : 32);
    if (group != 0 && group % best_dot_instruction(s.target).depth == 0) product.dots = s->factor(product.sum, group);
    own = own + Names{product.sum, product.dots, product.output};
    rows += s.extent(roles_of(s, product.sum).row) * sum_count(s, product) * batch_size(s, product);
  }
  Names before;
  Names after;
  bool started = false;
  for (const Name& block : s.root_blocks()) {
    const bool mine = std::ranges::count(own, block) != 0;
    started |= mine;
    if (!mine) (started ? after : before).push_back(block);
  }

  // For one token, repeating the prologue in every group costs less than a launch of its own.
  const bool one_token = token_count(s, products[0]) == 1;
  const bool can_stage = s.target.is_gpu() && one_token && after.empty() && reading == Reading::kAsPacked &&
                         bytes_of(s, before) + 4096 <= s.target.max_shared_bytes &&
                         std::ranges::none_of(before, [&](const Name& block) {
                           return s.writes_argument(block) || reduces_columns(s, block);
                         });
  const bool staged = can_stage && s->choose("gpu.stage_prologue", {0, 1}, 1) == 1;
  if (!staged) schedule_rows(s, before);
  if (reading != Reading::kAsPacked) {
    for (const Product& product : products) schedule_strided(s, product, reading);
  } else if (on_matrix_cores) {
    schedule_on_matrix_cores(s, products);
  } else if (s.target.is_gpu()) {
    schedule_all_on_gpu(s, products, rows, staged && !before.empty());
  } else {
    for (const Product& product : products) schedule_on_cpu(s, product);
  }
  for (const Name& block : after) schedule_rows(s, {block});
  return true;
}

}  // namespace treadle::schedule
