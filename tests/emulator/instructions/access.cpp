// Loads and stores: scalar, global, scratch and LDS.
#include <cstring>

#include "emulator/instructions/families.h"
#include "support/error.h"

namespace treadle::emulator {
namespace {

// What moves between memory and a lane's registers, by the end of the instruction's name.
struct Width {
  std::string_view names;
  uint32_t bytes;
  bool is_signed = false;
  uint8_t register_bits = 32;
  uint8_t shift = 0;
};

constexpr Width kWidths[] = {
    {"u8 b8 ubyte byte", 1},
    {"i8 sbyte", 1, true},
    {"u16 b16 ushort short", 2},
    {"i16 sshort", 2, true},
    {"b32 dword", 4},
    {"b64 dwordx2", 8},
    {"b96 dwordx3", 12},
    {"b128 dwordx4", 16},
    {"b256 dwordx8", 32},
    {"b512 dwordx16", 64},
    {"d16_u8 u8_d16 ubyte_d16", 1, false, 16},
    {"d16_i8 i8_d16 sbyte_d16", 1, true, 16},
    {"d16_b16 u16_d16 short_d16", 2, false, 16},
    {"d16_hi_u8 d16_hi_b8 u8_d16_hi b8_d16_hi ubyte_d16_hi byte_d16_hi", 1, false, 16, 16},
    {"d16_hi_i8 i8_d16_hi sbyte_d16_hi", 1, true, 16, 16},
    {"d16_hi_b16 u16_d16_hi b16_d16_hi short_d16_hi", 2, false, 16, 16},
};

enum class Space : uint8_t { kScalar, kGlobal, kScratch, kLds };

// By the start of the name. A pair is two elements at two offsets, which count `pair_stride` elements each.
struct Kind {
  std::string_view prefix;
  Space space;
  bool loads;
  uint32_t pair_stride = 0;
};

constexpr Kind kKinds[] = {
    {"s_load_", Space::kScalar, true},
    {"global_load_", Space::kGlobal, true},
    {"global_store_", Space::kGlobal, false},
    {"scratch_load_", Space::kScratch, true},
    {"scratch_store_", Space::kScratch, false},
    {"ds_load_", Space::kLds, true},
    {"ds_read_", Space::kLds, true},
    {"ds_store_", Space::kLds, false},
    {"ds_write_", Space::kLds, false},
    {"ds_load_2addr_", Space::kLds, true, 1},
    {"ds_read2_", Space::kLds, true, 1},
    {"ds_store_2addr_", Space::kLds, false, 1},
    {"ds_write2_", Space::kLds, false, 1},
    {"ds_load_2addr_stride64_", Space::kLds, true, 64},
    {"ds_read2st64_", Space::kLds, true, 64},
    {"ds_store_2addr_stride64_", Space::kLds, false, 64},
    {"ds_write2st64_", Space::kLds, false, 64},
};

uint32_t load_word(const uint8_t* bytes, const Width& width) {
  uint32_t word = 0;
  if (width.bytes >= 4) {
    std::memcpy(&word, bytes, 4);
    return word;
  }
  std::memcpy(&word, bytes, width.bytes);
  return width.is_signed ? sign_extend(word, 8 * width.bytes) : word;
}

struct Transfer {
  int first_register;
  int64_t offset;
};

struct VectorAccess {
  Kind kind;
  Width width;
  Operand lane_address;
  Operand base;
  std::vector<Transfer> transfers;

  uint8_t* private_bytes(Wave& wave, int lane, uint32_t offset) const {
    const size_t size = wave.scratch.size() / wave.lanes;
    if (uint64_t{offset} + width.bytes > size) {
      fail("out of bounds: ", width.bytes, " bytes at offset ", offset, " of ", size, " bytes of scratch");
    }
    return &wave.scratch[lane * size + offset];
  }

  uint8_t* outside_lds(Wave& wave, int lane, uint64_t address) const {
    return kind.space == Space::kGlobal ? wave.memory.at(address, width.bytes) : private_bytes(wave, lane, address);
  }

  void load(Wave& wave, int lane, uint64_t address, int first_register) const {
    const uint8_t* bytes = kind.space == Space::kLds ? wave.lds.for_reading(address, width.bytes, wave.index)
                                                     : outside_lds(wave, lane, address);
    const uint32_t part = low_bits(width.register_bits) << width.shift;
    for (uint32_t at = 0; at < width.bytes; at += 4) {
      uint32_t& word = wave.vector(first_register++)[lane];
      word = (word & ~part) | (load_word(bytes + at, width) << width.shift & part);
    }
  }

  void store(Wave& wave, int lane, uint64_t address, int first_register) const {
    uint8_t* bytes = kind.space == Space::kLds ? wave.lds.for_writing(address, width.bytes, wave.index)
                                               : outside_lds(wave, lane, address);
    for (uint32_t at = 0; at < width.bytes; at += 4) {
      const uint32_t word = wave.vector(first_register++)[lane] >> width.shift;
      std::memcpy(bytes + at, &word, width.bytes < 4 ? width.bytes : 4);
    }
  }

  void operator()(Wave& wave) const {
    Lanes addresses;
    wave.read(lane_address, addresses, wave.lanes);
    for (const Transfer& transfer : transfers) {
      const uint64_t start = wave.scalar(base) + transfer.offset;
      for_each_bit(wave.exec(), [&](int lane) {
        if (kind.loads) return load(wave, lane, start + addresses[lane], transfer.first_register);
        store(wave, lane, start + addresses[lane], transfer.first_register);
      });
    }
  }
};

Effect decode_scalar_load(Statement& statement, const Width& width) {
  statement.expect_operands(3);
  const auto action = [width, into = statement.operands[0], base = statement.operands[1], step = statement.operands[2],
                       offset = statement.take_number("offset").value_or(0)](Wave& wave) {
    const uint64_t address = wave.scalar(base) + wave.scalar(step) + offset;
    // The hardware would drop the low bits.
    if (address % (width.bytes < 4 ? width.bytes : 4) != 0) fail("a scalar load from ", hex(address), " is misaligned");
    const uint8_t* bytes = wave.memory.at(address, width.bytes);
    for (uint32_t at = 0; at < width.bytes; at += 4) wave.scalars[into.index + at / 4] = load_word(bytes + at, width);
  };
  return {action, Queue::kScalarMemory, true};
}

Effect decode_vector_access(Statement& statement, const Kind& kind, const Width& width, const Processor& processor) {
  const std::vector<Operand>& operands = statement.operands;
  const bool in_lds = kind.space == Space::kLds;
  statement.expect_operands(!in_lds || (kind.pair_stride != 0 && !kind.loads) ? 3 : 2);
  VectorAccess access{kind, width, operands[kind.loads ? 1 : 0], in_lds ? Operand{} : operands[2]};
  const int data = operands[kind.loads ? 0 : 1].index;
  if (kind.pair_stride == 0) {
    access.transfers = {{data, statement.take_number("offset").value_or(0)}};
  } else {
    const int64_t unit = int64_t{kind.pair_stride} * width.bytes;
    const int second = kind.loads ? data + static_cast<int>(width.bytes / 4) : operands[2].index;
    access.transfers = {{data, unit * statement.take_number("offset0").value_or(0)},
                        {second, unit * statement.take_number("offset1").value_or(0)}};
  }
  if (in_lds) return {access, Queue::kLds, kind.loads};
  // From gfx10 on, stores have a counter of their own.
  return {access, kind.loads || processor.generation == 9 ? Queue::kVectorMemory : Queue::kNone, kind.loads};
}

}  // namespace

Effect decode_access(Statement& statement, const Processor& processor) {
  for (const Kind& kind : kKinds) {
    if (!statement.name.starts_with(kind.prefix)) continue;
    for (const Width& width : kWidths) {
      if (!is_one_of(statement.name.substr(kind.prefix.size()), width.names)) continue;
      for (const char* cache_policy : {"glc", "slc", "dlc", "sc0", "sc1", "nt", "th", "scope"}) {
        statement.take(cache_policy);
      }
      if (kind.space == Space::kScalar) return decode_scalar_load(statement, width);
      return decode_vector_access(statement, kind, width, processor);
    }
  }
  return {};
}

}  // namespace treadle::emulator
