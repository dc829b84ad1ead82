#include "schedule/rules/product.h"

#include <algorithm>

namespace treadle::schedule {

Roles roles_of(const Scheduler& s, const Name& block, bool grouped) {
  Axes axes = s.axes(block);
  const auto take = [&] {
    if (axes.spatial.empty()) return Name();
    Name last = axes.spatial.back();
    axes.spatial.pop_back();
    return last;
  };
  Roles roles{.depth = axes.reduction};
  if (grouped) roles.group = take();
  roles.row = take();
  roles.token = take();
  roles.batch = axes.spatial;
  return roles;
}

int64_t token_count(const Scheduler& s, const Product& product) {
  const Name token = roles_of(s, product.sum).token;
  return token.empty() ? 1 : s.extent(token);
}

bool has_uneven_tokens(const Scheduler& s, const Product& product) {
  return std::ranges::any_of(s.definition(product.sum).spatial,
                             [](const ir::Loop& loop) { return !loads_in(loop.extent).empty(); });
}

bool has_fixed_depth(const Scheduler& s, const Product& product) {
  return as_integer(s.definition(product.sum).reduction.back().extent).has_value();
}

int64_t batch_size(const Scheduler& s, const Product& product) {
  int64_t size = 1;
  for (const Name& loop : roles_of(s, product.sum).batch) size *= s.extent(loop);
  return size;
}

int64_t sum_count(const Scheduler& s, const Product& product) { return std::ssize(s.block(product.sum).assignments); }

int narrowest_operand_bits(const Scheduler& s, const Name& block) {
  int bits = 32;
  for (const Name& buffer : s.reads(block)) bits = std::min(bits, bits_of(s->kernel().buffer(buffer).type));
  return bits;
}

}  // namespace treadle::schedule
