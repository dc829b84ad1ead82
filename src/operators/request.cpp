#include "operators/request.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace treadle::operators {
namespace {

using runtime::shape_of;
using runtime::type_name;

auto words_of(std::string_view text) {
  return text | std::views::split(' ') |
         std::views::transform([](auto word) { return std::string_view(word.begin(), word.end()); });
}

std::string spelled(std::string_view axes) {
  std::vector<std::string> names;
  for (const char axis : axes) names.push_back(axis == '*' ? "..." : cat(axis));
  return cat('[', join(names), ']');
}

}  // namespace

Request::Request(const Operator& definition, std::span<const DLTensor* const> tensors, std::span<const double> options)
    : definition_(definition) {
  if (tensors.size() != definition.parameters.size() || options.size() != definition.options.size())
    refuse("it takes ", definition.parameters.size(), " tensors and ", definition.options.size(), " options");
  std::ranges::copy(options, options_.begin());
  extents_.fill(kUnknown);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Parameter& parameter = definition.parameters[i];
    if (tensors[i] != nullptr) {
      take(i, *tensors[i]);
    } else if (parameter.use == Use::kInput || parameter.use == Use::kUpdated) {
      refuse(parameter.name, " must be a tensor, not None");
    }
  }
  for (size_t i = 0; i < tensors.size(); ++i) settle_type(i);
  if (definition.complete != nullptr) definition.complete(*this);
}

std::string Request::describe(size_t index) const {
  const Parameter& parameter = definition_.parameters[index];
  return cat(parameter.name, ' ', spelled(parameter.axes), " is [", join(shape_of(*tensors_[index])), ']');
}

void Request::take(size_t index, const DLTensor& tensor) {
  const Parameter& parameter = definition_.parameters[index];
  tensors_[index] = &tensor;
  types_[index] = tensor.dtype;
  if (index == 0) device_ = runtime::plain_device(tensor.device);
  if (!runtime::same_device(tensor.device, device_)) {
    refuse(parameter.name, " is on ", runtime::device_id(tensor.device), ", and ", definition_.parameters[0].name,
           " is on ", runtime::device_id(device_));
  }
  std::string_view axes = parameter.axes;
  const bool has_rows = axes.starts_with('*');
  if (has_rows) axes.remove_prefix(1);
  if (tensor.ndim > kMostDimensions)
    refuse(parameter.name, " has ", tensor.ndim, " dimensions, and the limit is ", kMostDimensions);
  if (has_rows ? tensor.ndim < std::ssize(axes) : tensor.ndim != std::ssize(axes))
    refuse(describe(index), ", which has ", tensor.ndim, tensor.ndim == 1 ? " dimension" : " dimensions");
  if (has_rows) take_rows(index, shape_of(tensor).first(tensor.ndim - axes.size()));
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extent = shape_of(tensor).last(axes.size())[i];
    if (extents_[axes[i]] == kUnknown) {
      extents_[axes[i]] = extent;
      sources_[axes[i]] = index;
    } else if (extents_[axes[i]] != extent) {
      refuse(describe(index), ", and ", describe(sources_[axes[i]]), ": they differ in ", axes[i]);
    }
  }
}

void Request::take_rows(size_t index, std::span<const int64_t> rows) {
  if (extents_['*'] == kUnknown) {
    rows_ = rows;
    extents_['*'] = std::accumulate(rows.begin(), rows.end(), int64_t{1}, std::multiplies());
    sources_['*'] = index;
  } else if (!std::ranges::equal(rows, rows_)) {
    refuse(describe(index), ", and ", describe(sources_['*']), ": they differ in their first dimensions");
  }
}

void Request::settle_type(size_t index) {
  const Parameter& parameter = definition_.parameters[index];
  const bool is_given = tensors_[index] != nullptr;
  if (parameter.types.starts_with('=')) {
    const std::string_view model = parameter.types.substr(1);
    if (is_given && !runtime::same_type(types_[index], type(model)))
      refuse(parameter.name, " is ", type_name(types_[index]), ", and must be ", type_name(type(model)), ", as ", model,
             " is");
    types_[index] = type(model);
    return;
  }
  auto allowed = words_of(parameter.types);
  if (!is_given) {
    types_[index] = runtime::type_named(*allowed.begin());
  } else if (const std::string name = type_name(types_[index]); std::ranges::count(allowed, name) == 0) {
    refuse(parameter.name, " is ", name, ", and must be one of ", join(std::vector(allowed.begin(), allowed.end())));
  }
}

std::optional<Blueprint> Request::missing_output(size_t index) const {
  const Parameter& parameter = definition_.parameters[index];
  if (parameter.use != Use::kOutput || tensors_[index] != nullptr || omitted_[index]) return {};
  Blueprint blueprint{types_[index]};
  for (const char axis : parameter.axes) {
    for (const int64_t extent : axis == '*' ? rows_ : std::span(&extents_[axis], 1)) {
      if (blueprint.rank == kMostDimensions)
        refuse(parameter.name, " would have more than ", kMostDimensions, " dimensions");
      blueprint.shape[blueprint.rank++] = extent;
    }
  }
  return blueprint;
}

size_t Request::index_of(std::string_view parameter) const {
  const auto found = std::ranges::find(definition_.parameters, parameter, &Parameter::name);
  if (found == definition_.parameters.end()) fail(definition_.name, " has no parameter ", parameter);
  return found - definition_.parameters.begin();
}

size_t Request::option_index(std::string_view option) const {
  const auto found = std::ranges::find(definition_.options, option, &Option::name);
  if (found == definition_.options.end()) fail(definition_.name, " has no option ", option);
  return found - definition_.options.begin();
}

bool Request::is(std::string_view parameter, std::string_view type) const {
  return runtime::same_type(this->type(parameter), runtime::type_named(type));
}

std::optional<double> Request::number(std::string_view option) const {
  const double value = options_[option_index(option)];
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

int64_t Request::integer(std::string_view option, int64_t least, int64_t most) const {
  const double value = options_[option_index(option)];
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most))
    refuse(option, " is ", std::isnan(value) ? "None" : cat(value), ", and must be a whole number from ", least, " to ",
           most);
  return static_cast<int64_t>(value);
}

std::string_view Request::choice(std::string_view option) const {
  const size_t index = option_index(option);
  return definition_.options[index].choices.at(static_cast<size_t>(number(option).value_or(0)));
}

void Request::set_extent(char axis, int64_t extent) {
  if (extents_[axis] != kUnknown && extents_[axis] != extent)
    refuse(describe(sources_[axis]), ", where ", axis, " must be ", extent);
  extents_[axis] = extent;
}

void Request::set_type(std::string_view output, DLDataType type) {
  if (!has(output)) types_[index_of(output)] = type;
}

void Request::omit(std::string_view output) {
  if (has(output)) refuse("it was given ", output, ", which this call does not write");
  omitted_[index_of(output)] = true;
}

}  // namespace treadle::operators
