#include "ir/interpreter_tensor.h"

#include <cstring>

#include "support/error.h"

namespace treadle::ir::interpreter {
namespace {

// Worked out here with plain numbers, so that the oracle does not lean on the simplifier as lowering does.
int64_t place_in(const Layout& layout, std::span<const int64_t> indices) {
  const auto value_of = [&](const Digit& digit) { return indices[digit.dimension] / digit.stride % digit.extent; };
  int64_t place = 0;
  for (int i = 0; i < std::ssize(layout.digits); ++i) {
    const Digit& digit = layout.digits[i];
    const int64_t swizzle = i == layout.swizzled ? value_of(layout.digits[layout.swizzle_by]) % digit.extent : 0;
    place = place * digit.extent + (value_of(digit) ^ swizzle);
  }
  return place;
}

uint32_t read_bits(std::span<const std::byte> bytes, int64_t place, int bits) {
  uint32_t word = 0;
  std::memcpy(&word, &bytes[place * bits / 8], (bits + 7) / 8);
  return (word >> (place * bits % 8)) & (kAllBits >> (32 - bits));
}

void write_bits(std::span<std::byte> bytes, int64_t place, int bits, uint32_t value) {
  if (bits < 8) {
    const auto change = (read_bits(bytes, place, bits) ^ value) << (place * bits % 8);
    bytes[place * bits / 8] ^= static_cast<std::byte>(change);
  } else {
    std::memcpy(&bytes[place * bits / 8], &value, bits / 8);
  }
}

}  // namespace

Tensor::Tensor(const Buffer& buffer, Arguments arguments, const Clock& clock)
    : buffer_(buffer),
      clock_(clock),
      own_(buffer.argument < 0),
      bits_(bits_of(buffer.type)),
      bytes_(bytes_of(buffer, arguments)),
      places_(own_ ? Layout::row_major(buffer.shape).size() : std::ssize(bytes_) * 8 / bits_),
      cells_(own_ || buffer.written ? places_ : 0) {}

Value Tensor::read(std::span<const int64_t> indices) {
  if (!contains(indices)) return kPoison;
  const int64_t place = place_of(indices);
  if (own_ || buffer_.written) {
    Cell& cell = cells_[place];
    if (races_with(cell.written_at)) fail("a race: it reads ", element_name(indices), ", which another group wrote");
    if (!races_with(cell.read_at)) cell.read_at = clock_.now;
    if (own_) return cell.written_at >= born_ ? widen(cell.element, buffer_.type) : kPoison;
  }
  return widen({read_bits(bytes_, place, bits_)}, buffer_.type);
}

void Tensor::write(std::span<const int64_t> indices, const Value& value) {
  if (!contains(indices)) fail("it writes ", element_name(indices), ", outside the shape [", join(buffer_.shape), "]");
  const int64_t place = place_of(indices);
  Cell& cell = cells_[place];
  if (races_with(cell.written_at)) fail("a race: it writes ", element_name(indices), ", which another group wrote");
  if (races_with(cell.read_at)) fail("a race: it writes ", element_name(indices), ", which another group read");
  cell.written_at = clock_.now;
  cell.element = narrow(value, widened(buffer_.type), buffer_.type);
  if (own_) return;
  if (cell.element.poison != 0) fail("an unspecified value reaches the argument ", element_name(indices));
  write_bits(bytes_, place, bits_, cell.element.bits);
}

bool Tensor::contains(std::span<const int64_t> indices) const {
  for (size_t d = 0; d < indices.size(); ++d) {
    if (indices[d] < 0 || indices[d] >= buffer_.shape[d]) return false;
  }
  return true;
}

int64_t Tensor::place_of(std::span<const int64_t> indices) const {
  int64_t place = 0;
  if (own_ || buffer_.layout.digits.empty()) {
    for (size_t d = 0; d < indices.size(); ++d) place = place * buffer_.shape[d] + indices[d];
  } else {
    place = place_in(buffer_.layout, indices);
  }
  if (place >= places_) fail(element_name(indices), " lies past the end of argument ", buffer_.argument);
  return place;
}

bool Tensor::races_with(uint32_t time) const {
  return buffer_.scope == Scope::kGlobal && time >= born_ && clock_.in_other_group(time);
}

std::string Tensor::element_name(std::span<const int64_t> indices) const {
  return cat(buffer_.name, '[', join(indices), ']');
}

}  // namespace treadle::ir::interpreter
