// Which tokens meet in a batch of sequences. One side's tokens are the rows of a pass over the other side's: queries
// over keys, or keys over queries for their gradients.
#pragma once

#include "ir/graph.h"

namespace treadle::ops {

using Indices = std::vector<ir::Expr>;

// The side that is passed over.
struct Others {
  ir::Expr longest;
  std::function<ir::Expr(const ir::Expr& sequence)> length;  // from 0 to `longest`
  std::function<ir::Expr(const ir::Expr& sequence)> origin;  // not negative
  // The indices of a token, before those of the head.
  std::function<Indices(const ir::Expr& origin, const ir::Expr& position)> place;
};

// [sequence, token]
Others even_others(const ir::Expr& tokens);
// [token]. Sequence i starts at starts[i], and a last entry ends them.
Others packed_others(const ir::Tensor& starts, const ir::Expr& tokens);
// [page, token of the page], by a table of [sequence, page of the sequence].
Others paged_others(const ir::Tensor& page_table, const ir::Tensor& lengths, int64_t page_tokens);

// Rows come in runs that each lie in one sequence. The functions take axes that start with [token of the run, run].
struct Pairing {
  ir::Expr run_tokens;
  ir::Expr runs;
  std::function<Indices(ir::Axes)> own;
  std::function<Indices(ir::Axes, const ir::Expr& position)> other;
  ir::Formula length;
  ir::Formula diagonal;  // the position that is as far from its sequence's end as the row is
  ir::Formula exists;    // false where a run overhangs its sequence
};

// Rows are [sequence, token]. With `last_first`, a run goes backwards, since the rows with most to do should start
// first.
Pairing pair_even(const ir::Expr& sequences, const ir::Expr& tokens, const Others& others, bool last_first = false);
// Rows are [sequence], of one token each.
Pairing pair_single(const ir::Expr& sequences, const Others& others);
// Rows are [token], as for packed_others. Those past the last sequence meet nothing.
Pairing pair_packed(ir::Graph& graph, const ir::Tensor& starts, const ir::Expr& tokens, const Others& others);

}  // namespace treadle::ops
