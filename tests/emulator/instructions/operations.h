// The table of arithmetic: a row is the names of an instruction, and a function of one lane's operands.
// The function's C++ types say how operands are read. A bool is a lane mask, or SCC in a scalar instruction.
#pragma once

#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "emulator/wave.h"
#include "support/float16.h"

namespace treadle::emulator {

// Arithmetic on it is done in double, and so rounds once.
struct Half {
  uint16_t bits;

  Half(double value) : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
  operator double() const { return f16_to_float(bits); }
};

struct HalfPair {
  Half low;
  Half high;
};

// A result with a second, one-bit result: a carry, or SCC.
template <typename Value>
struct Flagged {
  Value value;
  bool flag;
};

struct Type {
  uint8_t bits = 0;
  bool is_signed = false;
  bool is_float = false;
  bool holds_halves = false;
};

constexpr int kMostSources = 4;

struct Operation {
  using Compute = void (*)(const Lanes* sources, Lanes& results, Lanes& flags, int count);

  Compute compute;
  Type result;
  bool flagged;
  size_t arity;
  std::array<Type, kMostSources> sources;
  bool accumulates = false;  // its last source is its destination
};

namespace detail {

template <typename T>
using BitsOf = std::conditional_t<
    sizeof(T) == 8, uint64_t,
    std::conditional_t<sizeof(T) == 4, uint32_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>;

template <typename T>
constexpr Type kTypeOf = {std::is_same_v<T, bool> ? 1 : 8 * sizeof(T), std::is_integral_v<T>&& std::is_signed_v<T>,
                          std::is_same_v<T, float> || std::is_same_v<T, Half>,
                          std::is_same_v<T, Half> || std::is_same_v<T, HalfPair>};
template <typename T>
constexpr Type kTypeOf<Flagged<T>> = kTypeOf<T>;

template <typename Function, typename Result, typename... Sources, size_t... kIndex>
constexpr Operation describe(std::index_sequence<kIndex...> /*indices*/) {
  constexpr bool kFlagged = requires(Result result) { result.flag; };
  const auto compute = [](const Lanes* sources, Lanes& results, [[maybe_unused]] Lanes& flags, int count) {
    for (int lane = 0; lane < count; ++lane) {
      const Result result = Function{}(std::bit_cast<Sources>(static_cast<BitsOf<Sources>>(sources[kIndex][lane]))...);
      if constexpr (requires { result.flag; }) {
        results[lane] = std::bit_cast<BitsOf<decltype(result.value)>>(result.value);
        flags[lane] = result.flag;
      } else {
        results[lane] = std::bit_cast<BitsOf<Result>>(result);
      }
    }
  };
  return {compute, kTypeOf<Result>, kFlagged, sizeof...(Sources), {kTypeOf<Sources>...}};
}

template <typename Function, typename Result, typename... Sources>
constexpr Operation describe(Result (Function::* /*call*/)(Sources...) const) {
  return describe<Function, Result, Sources...>(std::index_sequence_for<Sources...>());
}

}  // namespace detail

// In names, "#" stands for each word of the suffixes that were last set. "NAME/clamp" is NAME with that modifier.
class Operations {
 public:
  Operations();

  template <typename Function>
  void add(std::string_view names, Function /*function*/) {
    static constexpr Operation kOperation = detail::describe(&Function::operator());
    insert(names, kOperation);
  }
  // Names for the last row, in the form that has its destination as its last source.
  void add_accumulating(std::string_view names);
  void set_suffixes(std::string_view suffixes) { suffixes_ = suffixes; }

  const Operation* find(const std::string& name) const;

 private:
  void insert(std::string_view names, Operation operation);

  std::unordered_map<std::string, Operation> rows_;
  std::string_view suffixes_;
  Operation last_{};
};

void add_integer_operations(Operations& table);
void add_scalar_operations(Operations& table);
void add_float_operations(Operations& table);

}  // namespace treadle::emulator
