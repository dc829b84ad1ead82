#include "ops/pairing.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

// As many rows as a group takes on matrix cores.
constexpr int64_t kRun = 64;
constexpr int64_t kLargestOrigin = int64_t{1} << 24;

// What is read from memory could be anything. This gives the simplifier bounds, and keeps loops short.
Expr within(const Expr& value, const Expr& least, const Expr& most) { return min(max(value, least), most); }

// Of any sequence from 0 on. Those past the table start at the end.
Expr start_of(const Tensor& starts, const Expr& tokens, const Expr& sequence) {
  const Expr given = select(sequence < starts.extents[0], starts(sequence), tokens);
  return within(select(0 < sequence, given, 0), 0, tokens);
}

}  // namespace

Others even_others(const Expr& tokens) {
  return {tokens, [=](const Expr&) { return tokens; }, [](const Expr& sequence) { return sequence; },
          [](const Expr& sequence, const Expr& position) { return Indices{sequence, position}; }};
}

Others packed_others(const Tensor& starts, const Expr& tokens) {
  const auto start = [=](const Expr& sequence) { return start_of(starts, tokens, sequence); };
  return {tokens, [=](const Expr& sequence) { return max(start(sequence + 1) - start(sequence), 0); }, start,
          [](const Expr& first, const Expr& position) { return Indices{first + position}; }};
}

Others paged_others(const Tensor& page_table, const Tensor& lengths, int64_t page_tokens) {
  const Expr longest = page_table.extents[1] * page_tokens;
  return {longest, [=](const Expr& sequence) { return within(lengths(sequence), 0, longest); },
          [](const Expr& sequence) { return sequence; },
          [=](const Expr& sequence, const Expr& position) {
            return Indices{page_table(sequence, position / page_tokens), position % page_tokens};
          }};
}

Pairing pair_even(const Expr& sequences, const Expr& tokens, const Others& others, bool last_first) {
  const auto token = [=](Axes i) { return last_first ? tokens - 1 - i[0] : i[0]; };
  return {.run_tokens = tokens,
          .runs = sequences,
          .own = [=](Axes i) { return Indices{i[1], token(i)}; },
          .other = [=](Axes i, const Expr& position) { return others.place(others.origin(i[1]), position); },
          .length = [=](Axes i) { return others.length(i[1]); },
          .diagonal = [=](Axes i) { return token(i) + others.length(i[1]) - tokens; },
          .exists = [](Axes) { return ir::boolean(true); }};
}

Pairing pair_single(const Expr& sequences, const Others& others) {
  Pairing pairing = pair_even(sequences, 1, others);
  pairing.own = [](Axes i) { return Indices{i[1] + i[0]}; };
  return pairing;
}

// Each sequence has room for one run more than its whole ones, so where its runs start needs no running sum.
Pairing pair_packed(ir::Graph& graph, const Tensor& starts, const Expr& tokens, const Others& others) {
  enum Column : uint8_t { kFirst, kLeft, kOrigin, kLength, kColumns };
  const Expr entries = starts.extents[0];
  const auto start = [&](const Expr& sequence) { return start_of(starts, tokens, sequence); };
  const auto first_run = [&](const Expr& sequence) { return start(sequence) / kRun + sequence; };
  const Expr runs = tokens / kRun + entries;
  const Tensor table = graph.allocate("runs", {runs, int{kColumns}}, ir::Type::kI32);
  const ir::Extent own_runs([&](Axes i) { return max(first_run(i[0] + 1) - first_run(i[0]), 0); });
  graph.scatter("runs", {entries, own_runs}, [&](Axes i) {
    const Expr run = first_run(i[0]) + i[1];
    const Expr first = start(i[0]) + i[1] * kRun;
    const Expr left = start(i[0] + 1) - first;
    const Expr length = select((0 < left) & (i[0] + 1 < entries), others.length(i[0]), 0);
    return std::vector<ir::Assignment>{{table.name, {run, int{kFirst}}, first},
                                       {table.name, {run, int{kLeft}}, left},
                                       {table.name, {run, int{kOrigin}}, others.origin(i[0])},
                                       {table.name, {run, int{kLength}}, length}};
  });
  const auto entry = [=](Axes i, Column column, const Expr& most) { return within(table(i[1], int{column}), 0, most); };
  const auto length = [=](Axes i) { return entry(i, kLength, others.longest); };
  return {
      .run_tokens = kRun,
      .runs = runs,
      .own = [=](Axes i) { return Indices{entry(i, kFirst, tokens) + i[0]}; },
      .other = [=](Axes i, const Expr& position) { return others.place(entry(i, kOrigin, kLargestOrigin), position); },
      .length = length,
      .diagonal = [=](Axes i) { return i[0] + length(i) - entry(i, kLeft, tokens); },
      .exists = [=](Axes i) { return i[0] < entry(i, kLeft, tokens); }};
}

}  // namespace treadle::ops
