// The toy model's kernels, one group for each token, with the CPU driver's calling convention. FakeDevice calls them
// directly, and the real driver loads them as a shared object.
#include "runtime/llm/toy/toy_math.h"

namespace treadle::toy {
namespace {

template <typename T = int32_t>
T* as(void* buffer) {
  return static_cast<T*>(buffer);
}

// The buffers are tokens, positions, page_table, the cache, the salt and the hidden states.
// With a `reach` of 0 it stores the token; otherwise it attends to at most that many.
void forward(void* const* buffers, int index, int row, int position, int reach) {
  const int32_t* pages = as(buffers[2]) + row * (kMaxContext / kPageTokens);
  const auto slot = [&](int at) {
    return as<uint32_t>(buffers[3]) + pages[at / kPageTokens] * kPageTokens + at % kPageTokens;
  };
  const int32_t* tokens = as(buffers[0]);
  if (reach == 0) {
    *slot(position) = cache_entry(tokens[index], position);
    return;
  }
  uint32_t hidden = *as<uint32_t>(buffers[4]);
  for (int at = 0; at <= position && at < reach; ++at) hidden = mix(hidden, *slot(at));
  as<uint32_t>(buffers[5])[index] = tokens[index] == kPoison ? 0 : hidden;
}

void project(void* const* buffers, int row) {
  const uint32_t hidden = as<uint32_t>(buffers[1])[as(buffers[0])[row]];
  for (int32_t token = 0; token < kVocabulary; ++token) {
    as<float>(buffers[3])[row * kVocabulary + token] =
        hidden == 0 ? __builtin_nanf("") : logit(hidden, token, as<float>(buffers[2])[token]);
  }
}

int32_t first_largest(const float* logits) {
  int32_t best = kVocabulary;
  float largest = -__builtin_inff();
  for (int32_t token = 0; token < kVocabulary; ++token) {
    if (logits[token] > largest) largest = logits[best = token];
  }
  return best;
}

}  // namespace

#define TOY_KERNEL(name, body)                                                                                        \
  extern "C" __attribute__((visibility("default"))) void name(                                                        \
      void* const* buffers, [[maybe_unused]] const int32_t* scalars, int32_t first_group, int32_t end_group, void*) { \
    for (int i = first_group; i < end_group; ++i) body;                                                               \
  }

TOY_KERNEL(toy_pack, as<float>(buffers[1])[scalars[0] + i] = as<int8_t>(buffers[0])[i])
TOY_KERNEL(toy_store_prefill, if (i < scalars[0]) forward(buffers, i, 0, as(buffers[1])[0] + i, 0))
TOY_KERNEL(toy_attend_prefill, forward(buffers, i, 0, as(buffers[1])[0] + i, kMaxContext))
TOY_KERNEL(toy_store_decode, forward(buffers, i, i, as(buffers[1])[i], 0))
TOY_KERNEL(toy_attend_decode, forward(buffers, i, i, as(buffers[1])[i], kMaxContext))
TOY_KERNEL(toy_attend_short, forward(buffers, i, i, as(buffers[1])[i], kShortLength))
TOY_KERNEL(toy_project, project(buffers, i))
TOY_KERNEL(toy_argmax, as(buffers[1])[i] = first_largest(as<float>(buffers[0]) + i * kVocabulary))

}  // namespace treadle::toy
