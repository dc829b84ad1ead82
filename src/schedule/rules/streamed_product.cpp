// A large product of two tensors that need no decoding. Both stream through shared memory: see ir/streaming.h.
#include "schedule/rules/streamed_product.h"

#include <algorithm>

#include "ir/linear.h"
#include "ir/streaming.h"
#include "schedule/rules/matrix_tiles.h"
#include "support/arithmetic.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

constexpr int64_t kFewestTokens = 128;
constexpr int64_t kChunk = 8;

// Whether it is a caller's tensor with k in order. A weight that can be packed does better in registers.
bool can_stream(const Scheduler& s, const ir::Expr& operand, const Name& k) {
  if (operand->op != ir::Op::kLoad) return false;
  const ir::View& view = s->kernel().buffer(operand->name).view;
  return view && stride_in(view.place_of(operand->args), k) == 1;
}

// The width that ends soonest, counting whole waves of groups, and that narrow tiles read more for their work.
int64_t best_width(const Scheduler& s, int64_t token_tiles, int64_t rows) {
  return std::ranges::min({256, 192, 128}, {}, [&](int64_t width) {
    return ceil_div(token_tiles * ceil_div(rows, width), s.target.compute_units) * (width + 32);
  });
}

// A thread takes 16 bytes, and its neighbour the next ones of that row.
void fill(Scheduler& s, const Name& copy, int64_t threads) {
  Names loops = s.axes(copy).spatial;
  const Names k = s->split(loops.back(), {kChunk});
  loops.back() = k[0];
  const Names parts = s->split(s->fuse(loops), {threads});
  s->unroll({parts[0], k[1]});
  s.to_lanes(parts[1]);
}

}  // namespace

bool schedule_streamed_product(Scheduler& s, const Product& product) {
  const Roles sum = roles_of(s, product.sum);
  const ir::Expr term = s.block(product.sum).assignments[0].value;
  const int64_t tokens = token_count(s, product);
  if (!s.target.has("wgmma") || tokens < kFewestTokens || sum_count(s, product) != 1 || has_uneven_tokens(s, product) ||
      s.extent(sum.depth) % ir::kStreamedDepth != 0 || s.extent(sum.depth) == ir::kStreamedDepth ||
      !can_stream(s, term->args[0], sum.depth) || !can_stream(s, term->args[1], sum.depth) ||
      term->args[0]->stored != term->args[1]->stored || s->choose("matrix.streamed", {0, 1}, 1) == 0) {
    return false;
  }
  const int64_t teams = s->choose("matrix.token_subgroups", {1, 2}, 2);
  const int64_t token_tiles = batch_size(s, product) * ceil_div(tokens, 64 * teams);
  const int64_t width = s->choose("matrix.width", {128, 192, 256}, best_width(s, token_tiles, s.extent(sum.row)));
  const ir::Element element = term->args[0]->stored == ir::Type::kBF16 ? ir::Element::kBF16 : ir::Element::kF16;
  const ir::MatrixInstruction& instruction = *std::ranges::find_if(target::matrix_instructions(), [&](const auto& row) {
    return reads_both_from_shared(row) && row.n == width && row.element == element;
  });
  const MatrixTiles tiles(s, instruction);
  const MatrixTiles::Side token_side{0, instruction.m * teams, teams, instruction.lanes};
  const MatrixTiles::Side row_side{1, width};

  const Names copies = {s->cache_operand(product.sum, 0, 0), s->cache_operand(product.sum, 0, 1)};
  const Roles out = roles_of(s, product.output);
  const Names t = s->split(out.token, {token_side.size});
  // The groups that run together make a square, so that the cache holds what they read.
  const int64_t band = divisor_up_to(ceil_div(s.extent(out.row), width), s->choose("matrix.band", {1, 4, 8, 16}, 8));
  const Names n = s->split(out.row, {band, width});
  s->reorder({n[0], t[0], n[1], t[1], n[2]});
  const Name group = s->fuse(out.batch + Names{n[0], t[0], n[1]});
  s->parallel(group);
  s->compute_full_tile_at(product.sum, group);
  tiles.distribute(t[1], token_side);
  tiles.distribute(n[2], row_side);

  const Roles r = roles_of(s, product.sum);
  s->unroll(r.batch);
  const Name step = tiles.multiply(r.token, token_side, r.row, row_side, r.depth, {ir::kStreamedDepth, instruction.k});
  for (const Name& copy : copies) {
    s->compute_full_tile_at(copy, step);
    s->set_scope(copy, ir::Scope::kShared);
    s->alternate(copy);
    const std::vector<int64_t> shape = s->kernel().buffer(copy).shape;
    s->set_layout(copy, ir::streamed_layout(static_cast<int>(shape.size()), shape[shape.size() - 2]));
    fill(s, copy, teams * instruction.lanes);
  }
  const int64_t room = most_shared_bytes(s.target) / ((token_side.size + width) * ir::kStreamedDepth * 2);
  s->pipeline(step, s->choose("matrix.ahead", {1, 2, 3, 4}, std::min<int64_t>(room - ir::streamed_copies(0), 3)));
  return true;
}

}  // namespace treadle::schedule
