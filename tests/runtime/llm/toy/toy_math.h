// A toy language model. Its logits hash every token so far with its position, so any slip in paging changes them.
#pragma once

#include <cstdint>

namespace treadle::toy {

// Tokens below 128 are ASCII.
inline constexpr int32_t kPoison = 127;  // the logits after it are NaN
inline constexpr int32_t kTurn = 128;
inline constexpr int32_t kEnd = 129;
inline constexpr int kVocabulary = 130;

inline constexpr int kMaxContext = 256;
inline constexpr int kPageTokens = 4;
inline constexpr int kMaxChunk = 32;
inline constexpr int kMaxBatch = 4;
inline constexpr int kShortLength = 16;  // one variant of decode sees no further
inline constexpr uint32_t kSalt = 0x5EED;

constexpr uint32_t mix(uint32_t a, uint32_t b) {
  uint32_t bits = (a ^ (b * 0x9E3779B9U)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 15U)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16U);
}

constexpr uint32_t cache_entry(int32_t token, int position) { return position * kVocabulary + token; }

constexpr float logit(uint32_t hidden, int32_t token, float bias) {
  return static_cast<float>(mix(hidden, token) >> 16U) / 8192 + bias;
}

// The only weights. They make the model speak in lowercase letters.
constexpr int8_t bias(int32_t token) { return static_cast<int8_t>(token >= 'a' && token <= 'z' ? token % 2 : -100); }

}  // namespace treadle::toy
