#include "emulator/instructions/dpp.h"

namespace treadle::emulator {
namespace {

struct Pattern {
  std::string_view key;
  int (*source)(int lane, const int* numbers);
};

constexpr int row_start(int lane) { return lane & ~15; }

constexpr Pattern kPatterns[] = {
    {"quad_perm", [](int lane, const int* picks) { return lane - lane % 4 + picks[lane % 4]; }},
    {"dpp8", [](int lane, const int* picks) { return lane - lane % 8 + picks[lane % 8]; }},
    {"row_shl", [](int lane, const int* by) { return lane % 16 + *by < 16 ? lane + *by : -1; }},
    {"row_shr", [](int lane, const int* by) { return lane % 16 >= *by ? lane - *by : -1; }},
    {"row_ror", [](int lane, const int* by) { return row_start(lane) + (lane + 16 - *by) % 16; }},
    {"row_mirror", [](int lane, const int*) { return lane ^ 15; }},
    {"row_half_mirror", [](int lane, const int*) { return lane ^ 7; }},
    {"row_xmask", [](int lane, const int* mask) { return lane ^ *mask; }},
    {"row_share", [](int lane, const int* pick) { return row_start(lane) + *pick; }},
    {"row_newbcast", [](int lane, const int* pick) { return row_start(lane) + *pick; }},
    {"row_bcast", [](int lane, const int* last) { return *last == 15 ? row_start(lane) - 1 : (lane & 32) - 1; }},
};

}  // namespace

uint64_t Dpp::apply(Lanes& values, int lanes, uint64_t exec) const {
  const Lanes before = values;
  uint64_t written = exec & enabled;
  for (int lane = 0; lane < lanes; ++lane) {
    const int source = sources[lane];
    const bool present = source >= 0 && (fetches_inactive || bit(exec, source));
    values[lane] = present ? before[source] : 0;
    if (!present && !missing_is_zero) written &= ~(uint64_t{1} << lane);
  }
  return written;
}

std::optional<Dpp> take_dpp(Statement& statement) {
  for (const Pattern& pattern : kPatterns) {
    const std::optional<std::string> value = statement.take(pattern.key);
    if (!value) continue;
    const std::vector<int> numbers = parse_list(*value);
    const int64_t rows = statement.take_number("row_mask").value_or(15);
    const int64_t banks = statement.take_number("bank_mask").value_or(15);
    Dpp dpp{.missing_is_zero = statement.take("bound_ctrl") || pattern.key == "dpp8",
            .fetches_inactive = statement.take_number("fi") == 1};
    for (int lane = 0; lane < kMostLanes; ++lane) {
      dpp.sources[lane] = static_cast<int8_t>(pattern.source(lane, numbers.data()));
      if (bit(rows, lane / 16) && bit(banks, lane / 4 % 4)) dpp.enabled |= uint64_t{1} << lane;
    }
    return dpp;
  }
  return std::nullopt;
}

}  // namespace treadle::emulator
