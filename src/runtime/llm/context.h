// Chooses the context length and the size of the KV cache.
#pragma once

#include <functional>
#include <string_view>

#include "runtime/executor.h"

namespace treadle::runtime {

// Receives one line about something that was done differently than the user may expect.
using Notice = std::function<void(std::string_view)>;

inline constexpr int kDefaultContext = 8192;

struct ModelOptions {
  // The most tokens in a sequence: granted or refused. With 0 it is the model's own limit, capped at kDefaultContext
  // and shrunk to fit free memory.
  int context = 0;
  // Raises that cap, as for a long prompt. The model's limit and free memory still bind.
  int min_context = 0;
  // The cache has room for this many sequences of the full context, and so for more that are shorter.
  int sequences = 1;
  Notice notice;
  // A wish for a cache of this many tokens, if that is more. It shrinks to fit free memory, and the context does not.
  int64_t cache_tokens = 0;
};

struct CachePlan {
  int context = 0;
  int pages = 0;
};

// Throws, with the sizes, if the weights or an explicit context do not fit.
CachePlan plan_cache(const LanguageModel& model, const MemoryNeeds& needs, const DeviceInfo& device,
                     const ModelOptions& options);

}  // namespace treadle::runtime
