// One instruction as LLVM prints it, taken apart.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/operand.h"

namespace treadle::emulator {

// What a kernel's descriptor grants each wave.
struct RegisterCounts {
  int scalars = 0;
  int vectors = 0;
  int accumulators = 0;
};

// Whoever gives an instruction its meaning takes the modifiers that it honours. Any that are left are an error.
class Statement {
 public:
  // Throws if it names a register beyond `counts`.
  Statement(std::string_view text, const RegisterCounts& counts);

  std::string name;  // without the suffix of its encoding
  std::vector<Operand> operands;

  void expect_operands(size_t count) const;
  // What follows "key:", or is inside "key(...)"; empty for a bare key.
  std::optional<std::string> take(std::string_view key);
  std::optional<int64_t> take_number(std::string_view key);
  // Empty if there is no such modifier.
  std::vector<int> take_list(std::string_view key);
  void ignore_modifiers() { modifiers_.clear(); }
  void expect_no_modifiers() const;

 private:
  std::vector<std::pair<std::string, std::string>> modifiers_;
};

// At each separator that is outside all brackets.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
// Decimal or 0x hexadecimal, with an optional minus.
int64_t parse_number(std::string_view text);
// "[1,0,1]", or one number.
std::vector<int> parse_list(std::string_view text);

}  // namespace treadle::emulator
