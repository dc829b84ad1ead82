#include <algorithm>

#include "ir/rewrite.h"
#include "ir/walk.h"
#include "lower/passes.h"

namespace treadle::lower {
namespace {

bool must_wait(const ir::Kernel& kernel, const ir::Statement& statement) {
  std::set<std::string> touched = buffers_read(statement);
  touched.merge(buffers_written(statement));
  return std::ranges::any_of(touched, [&](const std::string& name) {
    return kernel.buffer(name).scope == ir::Scope::kGlobal && !kernel.buffer(name).steady;
  });
}

// Every path through `body` waits, since the end of this launch tells the next that the earlier ones have ended too.
void await_in(const ir::Kernel& kernel, ir::Body& body) {
  const auto fetches_end = std::ranges::find_if_not(body, [&](const auto& s) { return is_fetch(kernel, s); });
  std::stable_partition(body.begin(), fetches_end, [&](const auto& s) { return !must_wait(kernel, s); });
  auto next = body.begin();
  for (; next != body.end(); ++next) {
    if (!must_wait(kernel, *next)) continue;
    auto* when = next->as<ir::When>();
    if (when == nullptr || must_wait(kernel, {ir::When{when->condition}}) || ir::uses(when->condition, ir::kThreadId))
      break;
    await_in(kernel, when->body);
  }
  body.insert(next, {ir::Barrier{.awaits_launches = true}});
}

}  // namespace

void await_launches(ir::Kernel& kernel) { await_in(kernel, kernel.body); }

}  // namespace treadle::lower
