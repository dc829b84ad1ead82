#include "compiler/random_weights.h"

#include <bit>
#include <cmath>
#include <random>

#include "ops/stored_matrix.h"
#include "support/float16.h"

namespace treadle::compiler {
namespace {

using ir::Type;

uint32_t bits_in(Type type, float value) {
  if (type == Type::kF32) return std::bit_cast<uint32_t>(value);
  return type == Type::kF16 ? float_to_f16(value) : float_to_bf16(value);
}

// Stores the i-th value of a field in a block of zeros. Returns those of its bits that the block has room for.
uint32_t store(uint32_t bits, const ops::Field& field, int64_t i, char* block) {
  uint32_t kept = 0;
  for (const ops::Piece& piece : field.pieces()) {
    const uint32_t part = (bits >> piece.lowest) & (~0U >> (32 - piece.bits));
    const int64_t offset = piece.bit_offset(i)->integer;
    for (int done = 0; done < piece.bits; done += 8) {
      char& byte = block[(offset + done) / 8];
      byte = static_cast<char>(byte | part >> done << offset % 8);
    }
    kept |= part << piece.lowest;
  }
  return kept;
}

struct Blocks {
  std::string bytes;
  double mean_square = 0;  // of the first blocks' weights
};

// Integer fields get random bits, and real ones lie within `spread` of `centre`.
Blocks random_blocks(const ops::WeightFormat& format, int64_t count, float centre, float spread) {
  constexpr int64_t kMeasured = 4096;
  std::mt19937 random(count);
  Blocks blocks{std::string(count * format.block_bytes, '\0')};
  int64_t measured = 0;
  for (int64_t block = 0; block < count; ++block) {
    std::vector<std::vector<uint32_t>> fields;
    for (const ops::Field& field : format.fields) {
      fields.emplace_back();
      for (int64_t i = 0; i < format.block / field.group; ++i) {
        const auto draw = static_cast<uint32_t>(random());
        uint32_t bits = widened(field.type) == Type::kF32
                            ? bits_in(field.type, centre + spread * (static_cast<float>(draw) * 0x1p-31F - 1))
                            : draw >> (32 - bits_of(field.type));
        // Instructions on FP8 take these two codes for NaN.
        if (field.type == Type::kU8 && (format.float_codes || format.name == ops::kFp8) && bits % 128 == 127) --bits;
        fields.back().push_back(store(bits, field, i, &blocks.bytes[block * format.block_bytes]) ^ field.flipped_bits);
      }
    }
    for (int64_t i = 0; i < format.block && measured < kMeasured; ++i, ++measured) {
      std::vector<ir::Expr> values;
      for (const ops::Field& field : format.fields) {
        values.push_back(ops::value_of(field.type, static_cast<int32_t>(fields[values.size()][i / field.group])));
      }
      blocks.mean_square += std::pow(format.decode(values)->real, 2);
    }
  }
  blocks.mean_square /= static_cast<double>(measured);
  return blocks;
}

}  // namespace

std::string random_pattern(const models::NeededTensor& tensor) {
  const ops::WeightFormat& format = *tensor.format;
  // Primes, so that neighbouring rows differ.
  const int64_t count = format.block == 1 ? 4093 : format.block <= 32 ? 251 : 61;
  if (tensor.typical != 0) return random_blocks(format, count, tensor.typical, tensor.typical / 4).bytes;
  if (tensor.shape.size() == 1) return random_blocks(format, count, 1, 0.1F).bytes;
  const double size = std::sqrt(random_blocks(format, count, 0, 1).mean_square * static_cast<double>(tensor.columns()));
  return random_blocks(format, count, 0, static_cast<float>(1 / size)).bytes;
}

}  // namespace treadle::compiler
