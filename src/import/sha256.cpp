#include "import/sha256.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace treadle::import {
namespace {

// The standard's constants: the first 32 bits of the fraction of a root of each of the first primes.
template <size_t count>
constexpr std::array<uint32_t, count> root_fractions(unsigned degree) {
  std::array<uint32_t, count> fractions{};
  size_t found = 0;
  for (uint32_t number = 2; found < count; ++number) {
    uint32_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor < number) continue;
    uint64_t root = 0;
    for (uint64_t bit = uint64_t{1} << 36U; bit != 0; bit >>= 1U) {
      __uint128_t power = 1;
      for (unsigned i = 0; i < degree; ++i) power *= root | bit;
      if (power <= __uint128_t{number} << (32 * degree)) root |= bit;
    }
    fractions[found++] = static_cast<uint32_t>(root);
  }
  return fractions;
}

constexpr auto kFirstState = root_fractions<8>(2);
constexpr auto kRoundConstants = root_fractions<64>(3);

}  // namespace

Sha256::Sha256() : state_(kFirstState) {}

void Sha256::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t filled = length_ % block_.size();
    const size_t taken = std::min(bytes.size(), block_.size() - filled);
    std::memcpy(&block_[filled], bytes.data(), taken);
    bytes.remove_prefix(taken);
    length_ += taken;
    if (filled + taken == block_.size()) compress();
  }
}

std::string Sha256::digest() const {
  std::string padding = "\x80";
  padding.append((119 - length_ % 64) % 64, '\0');
  for (int shift = 56; shift >= 0; shift -= 8) padding += static_cast<char>(length_ * 8 >> shift);
  Sha256 padded = *this;
  padded.add(padding);
  std::string text;
  for (const uint32_t word : padded.state_) {
    for (int shift = 28; shift >= 0; shift -= 4) text += "0123456789abcdef"[(word >> shift) & 15U];
  }
  return text;
}

void Sha256::compress() {
  using std::rotr;
  std::array<uint32_t, 16> words{};
  std::memcpy(words.data(), block_.data(), block_.size());
  for (uint32_t& word : words) word = __builtin_bswap32(word);
  auto [a, b, c, d, e, f, g, h] = state_;
#pragma GCC unroll 64
  for (size_t round = 0; round < 64; ++round) {
    uint32_t& word = words[round % 16];
    if (round >= 16) {
      const uint32_t x = words[(round - 15) % 16];
      const uint32_t y = words[(round - 2) % 16];
      word +=
          (rotr(x, 7) ^ rotr(x, 18) ^ (x >> 3U)) + words[(round - 7) % 16] + (rotr(y, 17) ^ rotr(y, 19) ^ (y >> 10U));
    }
    const uint32_t t1 =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + kRoundConstants[round] + word;
    const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g;
    g = f;
    f = e;
    e = d + t1;
    d = c;
    c = b;
    b = a;
    a = t1 + t2;
  }
  state_ = {state_[0] + a, state_[1] + b, state_[2] + c, state_[3] + d,
            state_[4] + e, state_[5] + f, state_[6] + g, state_[7] + h};
}

}  // namespace treadle::import
