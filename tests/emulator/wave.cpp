#include "emulator/wave.h"

#include <algorithm>

#include "support/float16.h"

namespace treadle::emulator {
namespace {

void apply_modifiers(const Operand& operand, Lanes& values, int count) {
  const auto transform = [&](const auto& change) {
    for (int lane = 0; lane < count; ++lane) values[lane] = change(values[lane]);
  };
  if (operand.bits < 32) transform([&](uint64_t value) { return field(value, operand.shift, operand.bits); });
  if (operand.sign_extends) transform([&](uint64_t value) { return sign_extend(value, operand.bits); });
  if (operand.widens_half) transform([](uint64_t value) { return std::bit_cast<uint32_t>(f16_to_float(value)); });
  const uint64_t sign = uint64_t{1} << operand.sign_bit;
  if (operand.absolute) transform([&](uint64_t value) { return value & ~sign; });
  if (operand.negated) transform([&](uint64_t value) { return value ^ sign; });
}

}  // namespace

void Wave::set_scalar(const Operand& operand, uint64_t value) {
  if (operand.file != File::kScalar) return;
  scalars[operand.index] = value;
  if (operand.count > 1) scalars[operand.index + 1] = value >> 32;
}

void Wave::read(const Operand& operand, Lanes& values, int count) const {
  if (operand.lane_mask) {
    const uint64_t mask = scalar(operand);
    for (int lane = 0; lane < count; ++lane) values[lane] = mask >> lane & 1;
  } else if (operand.file == File::kVector) {
    const uint32_t* words = vector(operand.index);
    std::copy_n(words, count, values.begin());
    if (operand.count > 1) {
      for (int lane = 0; lane < count; ++lane) values[lane] |= uint64_t{words[lanes + lane]} << 32;
    }
    apply_modifiers(operand, values, count);
  } else {
    values[0] = scalar(operand);
    apply_modifiers(operand, values, 1);
    std::fill_n(values.begin(), count, uint64_t{values[0]});
  }
}

void Wave::write(const Operand& operand, const Lanes& values, uint64_t active) {
  if (operand.lane_mask) {
    uint64_t mask = 0;
    for_each_bit(active, [&](int lane) { mask |= values[lane] << lane; });
    set_scalar(operand, mask);
  } else if (operand.file == File::kVector) {
    uint32_t* words = vector(operand.index);
    const uint32_t part = low_bits(operand.bits) << operand.shift;
    const uint32_t kept = operand.zeroes_the_rest ? 0 : ~part;
    const int shift = operand.shift;
    const auto set = [&](int lane) { words[lane] = (words[lane] & kept) | (values[lane] << shift & part); };
    if (const int count = lanes; active == low_bits(count)) {
      for (int lane = 0; lane < count; ++lane) set(lane);
    } else {
      for_each_bit(active, set);
    }
    if (operand.count > 1) for_each_bit(active, [&](int lane) { words[lanes + lane] = values[lane] >> 32; });
  } else {
    set_scalar(operand, values[0]);
  }
}

}  // namespace treadle::emulator
