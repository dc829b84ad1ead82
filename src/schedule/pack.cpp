#include <algorithm>
#include <numeric>

#include "ir/linear.h"
#include "schedule/site.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::schedule {
namespace {

using ir::Digit;
using ir::Expr;

// A digit of an index, and the innermost loop that moves it.
struct Step {
  Digit digit;
  size_t depth = 0;
  const ir::Loop* loop = nullptr;

  bool is_lane() const {
    return loop != nullptr && (loop->kind == ir::LoopKind::kThread || loop->kind == ir::LoopKind::kVector);
  }
};

Step step_of(const ir::Linear::Term& term, int dimension, const std::vector<ir::Loop*>& nest) {
  Step step{{dimension, term.coefficient, term.atom->bounds.high + 1}};
  for (size_t depth = 0; depth < nest.size(); ++depth) {
    if (uses(term.atom, nest[depth]->name())) step = {step.digit, depth + 1, nest[depth]};
  }
  return step;
}

// In the order of the loops. A dimension that the loops do not walk digit by digit, such as one indexed through a
// table, stays whole and outermost.
std::vector<Step> steps_of(const Expr& load, const ir::Buffer& buffer, const std::vector<ir::Loop*>& nest) {
  std::vector<Step> steps;
  for (int d = 0; d < std::ssize(buffer.shape); ++d) {
    std::vector<Step> found;
    for (const auto& term : linear_form(load->args[d]).terms) {
      if (term.atom->bounds.high > 0) found.push_back(step_of(term, d, nest));
    }
    std::ranges::sort(found, {}, [](const Step& step) { return step.digit.stride; });
    int64_t reach = 1;
    for (Step& step : found) {
      if (step.digit.stride != reach || reach >= buffer.shape[d]) {
        step.digit.extent = 1;
        continue;
      }
      // Lanes keep their full width, so that loads stay whole.
      if (!step.is_lane()) step.digit.extent = std::min(step.digit.extent, ceil_div(buffer.shape[d], reach));
      reach *= step.digit.extent;
      if (loads_in(load->args[d]).empty()) steps.push_back(step);
    }
    if (!loads_in(load->args[d]).empty()) reach = 1;
    if (reach < buffer.shape[d]) steps.push_back({{d, reach, ceil_div(buffer.shape[d], reach)}});
  }
  std::erase_if(steps, [](const Step& step) { return step.digit.extent == 1; });
  std::ranges::stable_sort(steps, [](const Step& a, const Step& b) {
    if (a.depth != b.depth) return a.depth < b.depth;
    return a.digit.dimension != b.digit.dimension ? a.digit.dimension < b.digit.dimension
                                                  : a.digit.stride > b.digit.stride;
  });
  return steps;
}

// Takes from the end of `digits` what one lane reads at once: up to `elements`, in the innermost unrolled loops.
std::vector<Digit> take_chunk(std::vector<Step>& steps, int64_t elements) {
  std::vector<Digit> chunk;
  while (!steps.empty() && elements > 1 && steps.back().loop != nullptr &&
         steps.back().loop->kind == ir::LoopKind::kUnrolled) {
    Digit& digit = steps.back().digit;
    const int64_t taken = std::gcd(digit.extent, elements);
    if (taken > 1) chunk.insert(chunk.begin(), {digit.dimension, digit.stride, taken});
    elements /= taken;
    digit = {digit.dimension, digit.stride * taken, digit.extent / taken};
    if (digit.extent > 1) break;
    steps.pop_back();
  }
  return chunk;
}

void append(std::vector<Digit>& digits, const Digit& next) {
  if (!digits.empty() && digits.back().dimension == next.dimension &&
      digits.back().stride == next.stride * next.extent) {
    digits.back() = {next.dimension, next.stride, next.extent * digits.back().extent};
  } else {
    digits.push_back(next);
  }
}

// Within each word, puts four neighbours one to a byte.
void interleave(std::vector<Digit>& digits, int bits) {
  const Digit last = digits.back();
  const int64_t per_word = 32 / bits;
  if (bits >= 8 || last.stride != 1 || last.extent % per_word != 0) return;
  digits.pop_back();
  if (last.extent > per_word) digits.push_back({last.dimension, per_word, last.extent / per_word});
  digits.push_back({last.dimension, 1, 4});
  digits.push_back({last.dimension, 4, per_word / 4});
}

}  // namespace

void pack(ir::Kernel& kernel, const Name& name, const Name& block, int64_t lane_bytes) {
  const Site site = find_block(kernel, block);
  const ir::Buffer& buffer = kernel.buffer(name);
  Expr access;
  for_each_expr(site.statement(), [&](const Expr& expr) {
    for (const Expr& load : loads_in(expr)) {
      if (load->name == name && !access) access = load;
    }
  });
  if (!access) fail("pack: block ", block, " does not read ", name);
  if (buffer.shape.empty()) fail("pack: buffer ", name, " has no dimension to lay out");

  std::vector<Step> serial;
  std::vector<Step> lanes;
  for (const Step& step : steps_of(access, buffer, site.nest)) (step.is_lane() ? lanes : serial).push_back(step);
  std::ranges::stable_sort(lanes, std::greater(), [](const Step& step) { return step.loop->thread_stride; });
  const std::vector<Digit> chunk = take_chunk(serial, lane_bytes * 8 / bits_of(buffer.type));

  ir::Layout layout;
  for (const Step& step : serial) append(layout.digits, step.digit);
  for (const Step& step : lanes) append(layout.digits, step.digit);
  for (const Digit& digit : chunk) append(layout.digits, digit);
  if (layout.digits.empty()) layout = ir::Layout::row_major(buffer.shape);
  interleave(layout.digits, bits_of(buffer.type));
  set_layout(kernel, name, std::move(layout));
}

}  // namespace treadle::schedule
