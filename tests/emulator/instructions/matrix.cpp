// WMMA and MFMA. The layouts are those of AMD's Matrix Instruction Calculator, never the compiler's own.
#include <algorithm>
#include <cmath>
#include <limits>

#include "emulator/instructions/families.h"
#include "support/error.h"
#include "support/float16.h"

namespace treadle::emulator {
namespace {

enum class Element : uint8_t { kF16, kBF16, kByte, kFP8 };

struct Shape {
  std::string_view names;
  int side;  // m and n
  int depth;
  Element element;
};

constexpr int kLargest = 32;
constexpr Shape kShapes[] = {
    {"v_wmma_f32_16x16x16_f16 v_mfma_f32_16x16x16_f16 v_mfma_f32_16x16x16f16", 16, 16, Element::kF16},
    {"v_wmma_f32_16x16x16_bf16 v_mfma_f32_16x16x16_bf16 v_mfma_f32_16x16x16bf16_1k", 16, 16, Element::kBF16},
    {"v_wmma_i32_16x16x16_iu8 v_mfma_i32_16x16x16i8", 16, 16, Element::kByte},
    {"v_wmma_f32_16x16x16_fp8_fp8", 16, 16, Element::kFP8},
    {"v_mfma_f32_32x32x8_f16 v_mfma_f32_32x32x8f16", 32, 8, Element::kF16},
    {"v_mfma_f32_32x32x8_bf16 v_mfma_f32_32x32x8bf16_1k", 32, 8, Element::kBF16},
    {"v_mfma_i32_16x16x32_i8", 16, 32, Element::kByte},
    {"v_mfma_f32_16x16x32_fp8_fp8", 16, 32, Element::kFP8},
    {"v_mfma_f32_32x32x16_fp8_fp8", 32, 16, Element::kFP8},
};

// E4M3. gfx942 has the kind with a bias of 8, whose only NaN is in the place of -0.
double fp8_to_double(uint32_t bits, bool unsigned_zero) {
  if (unsigned_zero ? bits == 0x80 : field(bits, 0, 7) == 0x7F) return std::numeric_limits<double>::quiet_NaN();
  const auto exponent = static_cast<int>(field(bits, 3, 4));
  const auto mantissa = static_cast<double>(field(bits, 0, 3) + (exponent == 0 ? 0 : 8));
  return std::ldexp(bit(bits, 7) ? -mantissa : mantissa, (exponent == 0 ? 1 : exponent) - (unsigned_zero ? 11 : 10));
}

struct Product {
  using Factor = std::array<std::array<double, kLargest>, kLargest>;  // [row of A or column of B][k]

  Shape shape;
  Processor processor;
  std::vector<Operand> operands;  // D, A, B, C
  std::vector<int> signed_bytes;  // of A and B

  int element_bits() const { return shape.element == Element::kF16 || shape.element == Element::kBF16 ? 16 : 8; }
  bool duplicates_lanes() const { return processor.generation == 11; }
  int factor_places() const { return duplicates_lanes() ? shape.depth : shape.side * shape.depth / processor.lanes(); }

  int k_of(int lane, int place) const {
    if (duplicates_lanes()) return place;
    if (processor.generation == 12 && element_bits() == 16) return 8 * (place / 4) + 4 * (lane / 16) + place % 4;
    return factor_places() * (lane / shape.side) + place;
  }

  int row_of(int lane, int word) const {
    if (processor.generation == 11) return 2 * word + lane / 16;
    if (processor.generation == 12) return 8 * (lane / 16) + word;
    return 8 * (word / 4) + 4 * (lane / shape.side) + word % 4;
  }

  double value_of(uint32_t bits, int which) const {
    if (shape.element == Element::kF16) return f16_to_float(bits);
    if (shape.element == Element::kBF16) return bf16_to_float(bits);
    if (shape.element == Element::kFP8) return fp8_to_double(bits, processor.name == "gfx942");
    return signed_bytes[which] != 0 ? static_cast<int8_t>(bits) : static_cast<int>(bits);
  }

  void check_duplicates(const Wave& wave, int which) const {
    const Operand& operand = operands[1 + which];
    for (int number = operand.index; number < operand.index + operand.count; ++number) {
      const uint32_t* words = wave.vector(number);
      for (int lane = 0; lane < 16; ++lane) {
        if (words[lane] == words[lane + 16]) continue;
        fail("unequal duplicate lanes in matrix ", "AB"[which], ": v", number, " holds ", hex(words[lane]), " in lane ",
             lane, " and ", hex(words[lane + 16]), " in lane ", lane + 16);
      }
    }
  }

  void read_factor(const Wave& wave, int which, Factor& factor) const {
    if (duplicates_lanes()) check_duplicates(wave, which);
    const int bits = element_bits();
    for (int place = 0; place < factor_places(); ++place) {
      const uint32_t* words = wave.vector(operands[1 + which].index + place * bits / 32);
      for (int lane = 0; lane < (duplicates_lanes() ? 16 : wave.lanes); ++lane) {
        factor[lane % shape.side][k_of(lane, place)] = value_of(field(words[lane], place * bits % 32, bits), which);
      }
    }
  }

  void operator()(Wave& wave) const {
    if (wave.exec() != low_bits(wave.lanes))
      fail("a matrix instruction needs all lanes, but exec is ", hex(wave.exec()));
    Factor a;
    Factor b;
    read_factor(wave, 0, a);
    read_factor(wave, 1, b);
    const Operand& c = operands[3];
    const uint32_t fill = c.real ? std::bit_cast<uint32_t>(static_cast<float>(*c.real)) : wave.scalar(c);
    std::array<uint32_t, kLargest * kLargest> sums;
    for (int word = 0; word < operands[0].count; ++word) {
      for (int lane = 0; lane < wave.lanes; ++lane) {
        const auto& row = a[row_of(lane, word)];
        const auto& column = b[lane % shape.side];
        double sum = 0;
        for (int k = 0; k < shape.depth; ++k) sum += row[k] * column[k];
        const uint32_t before = c.file == File::kVector ? wave.vector(c.index + word)[lane] : fill;
        sums[word * wave.lanes + lane] =
            shape.element == Element::kByte
                ? before + static_cast<int32_t>(sum)
                : std::bit_cast<uint32_t>(static_cast<float>(sum + std::bit_cast<float>(before)));
      }
    }
    std::copy_n(sums.begin(), shape.side * shape.side, wave.vector(operands[0].index));
    ++wave.tally.matrix_products;
  }
};

}  // namespace

Effect decode_matrix(Statement& statement, const Processor& processor) {
  for (const Shape& shape : kShapes) {
    if (!is_one_of(statement.name, shape.names)) continue;
    statement.expect_operands(4);
    if (statement.operands[1].file != File::kVector || statement.operands[2].file != File::kVector) {
      fail("unknown form, with a factor that is not in vector registers");
    }
    std::vector<int> signed_bytes = statement.name.ends_with("iu8") ? statement.take_list("neg_lo") : std::vector{1, 1};
    signed_bytes.resize(2);
    return {Product{shape, processor, statement.operands, signed_bytes}};
  }
  return {};
}

}  // namespace treadle::emulator
