#include "runtime/llm/context.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

// A default context leaves some memory to the driver and to other programs.
uint64_t headroom(uint64_t free_bytes) { return std::min<uint64_t>(free_bytes / 10, 1'000'000'000); }

void check_options(const LanguageModel& model, const ModelOptions& options) {
  if (options.context < 0) fail("a context of ", options.context, " tokens is not possible; give a positive number");
  if (options.sequences < 1) fail("room for ", options.sequences, " sequences was asked for; ask for at least 1");
  if (options.context > model.max_context) {
    fail("a context of ", options.context, " tokens exceeds this model's limit of ", model.max_context,
         "; lower --context");
  }
}

}  // namespace

CachePlan plan_cache(const LanguageModel& model, const MemoryNeeds& needs, const DeviceInfo& device,
                     const ModelOptions& options) {
  check_options(model, options);
  const uint64_t least = needs.weights + std::max(needs.staging, needs.working + needs.page);
  if (least > device.free_bytes) {
    fail("the model needs ", format_bytes(least), " (", format_bytes(needs.weights), " of weights), and ", device.id(),
         " has ", format_bytes(device.free_bytes), " free; use a smaller --quantization or another --device");
  }

  const uint64_t room = device.free_bytes - needs.weights - needs.working;
  const uint64_t spare_room = room - std::min(room, headroom(device.free_bytes));
  const auto pages_within = [&](uint64_t bytes) -> int64_t {
    if (needs.page == 0) return INT32_MAX;
    return static_cast<int64_t>(
        std::min<uint64_t>({INT32_MAX, bytes / needs.page, device.max_buffer_bytes / needs.largest_page_buffer}));
  };
  const auto context_within = [&](uint64_t bytes) {
    return static_cast<int>(
        std::min<int64_t>(pages_within(bytes) / options.sequences * model.page_tokens, model.max_context));
  };
  const auto pages_for = [&](int context) { return ceil_div(context, model.page_tokens) * options.sequences; };
  const auto shortfall = [&](int context) {
    const double bytes = static_cast<double>(pages_for(context)) * static_cast<double>(needs.page);
    const bool buffer_binds = bytes <= static_cast<double>(room) && context > context_within(room);
    return cat("a context of ", context, " tokens",
               options.sequences > 1 ? cat(" for ", options.sequences, " sequences") : "", " needs ",
               format_bytes(static_cast<uint64_t>(std::min(bytes, 1e19))), " of cache, and ", device.id(),
               buffer_binds ? cat(" has no buffer larger than ", format_bytes(device.max_buffer_bytes))
                            : cat(" has ", format_bytes(room), " free beside the model"));
  };

  const int most = context_within(room);
  if (most == 0) {
    fail(shortfall(options.context > 0 ? options.context : std::min(model.page_tokens, model.max_context)),
         "; use fewer sequences, a smaller --quantization or another --device");
  }
  if (options.context > most) fail(shortfall(options.context), "; use --context ", most, " or less");
  int context = options.context;
  if (context == 0) {
    const int comfortable =
        std::max(context_within(spare_room), std::min(std::max(options.min_context, model.page_tokens), most));
    const int usual = std::clamp(model.short_context.value_or(kDefaultContext), 1, kDefaultContext);
    context = std::min(std::max(usual, options.min_context), comfortable);
    if (comfortable < model.max_context && options.notice) {
      options.notice(cat("the context is ", context, " tokens: ", shortfall(model.max_context)));
    }
  }
  // Kernels index a buffer with 32 bits, and an element has at least a byte.
  const auto indexed = static_cast<int64_t>(INT32_MAX / std::max<uint64_t>(needs.largest_page_buffer, 1));
  const int64_t wished = std::min({options.cache_tokens / model.page_tokens, pages_within(spare_room), indexed});
  return {context, static_cast<int>(std::max(pages_for(context), wished))};
}

}  // namespace treadle::runtime
