// One call of an operator. It is made for every call, so it allocates nothing.
#pragma once

#include <array>
#include <optional>

#include "operators/operator.h"
#include "runtime/graph/tensors.h"

namespace treadle::operators {

inline constexpr size_t kMostParameters = 16;
inline constexpr size_t kMostOptions = 8;
inline constexpr int kMostDimensions = 8;

// What an output must be.
struct Blueprint {
  DLDataType type{};
  int rank = 0;
  std::array<int64_t, kMostDimensions> shape{};
};

class Request {
 public:
  // A tensor for each parameter, null if it is absent. An option is a number, NaN for None, or its choice's index.
  // Throws an ArgumentError if they do not fit the operator.
  Request(const Operator& definition, std::span<const DLTensor* const> tensors, std::span<const double> options);

  // Empty unless parameter `index` is an output that the caller has yet to give.
  std::optional<Blueprint> missing_output(size_t index) const;
  void give(size_t index, const DLTensor& output) { tensors_[index] = &output; }

  const Operator& definition() const { return definition_; }
  DLDevice device() const { return device_; }
  const DLTensor* tensor(size_t index) const { return tensors_[index]; }
  std::span<const double> options() const { return std::span(options_).first(definition_.options.size()); }
  size_t index_of(std::string_view parameter) const;

  bool has(std::string_view parameter) const { return tensors_[index_of(parameter)] != nullptr; }
  // Of '*', the product of its dimensions.
  int64_t extent(char axis) const { return extents_[axis]; }
  DLDataType type(std::string_view parameter) const { return types_[index_of(parameter)]; }
  bool is(std::string_view parameter, std::string_view type) const;
  std::optional<double> number(std::string_view option) const;
  // Throws unless the option is a whole number within the bounds.
  int64_t integer(std::string_view option, int64_t least, int64_t most = INT32_MAX) const;
  std::string_view choice(std::string_view option) const;

  // For Operator::complete. If a given tensor has the axis, this checks it.
  void set_extent(char axis, int64_t extent);
  // An output that the caller gave keeps its own.
  void set_type(std::string_view output, DLDataType type);
  // This call has no such output.
  void omit(std::string_view output);
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    runtime::refuse(definition_.name, ": ", parts...);
  }

 private:
  static constexpr int64_t kUnknown = -1;

  void take(size_t index, const DLTensor& tensor);
  void take_rows(size_t index, std::span<const int64_t> rows);
  void settle_type(size_t index);
  size_t option_index(std::string_view option) const;
  std::string describe(size_t index) const;

  const Operator& definition_;
  std::array<const DLTensor*, kMostParameters> tensors_{};
  std::array<DLDataType, kMostParameters> types_{};
  std::array<bool, kMostParameters> omitted_{};
  std::array<double, kMostOptions> options_{};
  DLDevice device_{};
  std::array<int64_t, 128> extents_{};
  std::array<uint8_t, 128> sources_{};  // the parameter that first told each extent
  std::span<const int64_t> rows_;       // the dimensions of '*'
};

}  // namespace treadle::operators
