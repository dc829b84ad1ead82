// FP8 checkpoints keep a matrix's scales in a tensor beside it: one for the whole, for each row, or for each block.
#include <algorithm>
#include <cmath>

#include "models/weights.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::models {
namespace {

// Of random e4m3 bytes.
constexpr double kTypicalCode = 106;

std::vector<double> block_of(const import::Config& config) {
  const import::Config method = config.section("quantization_config");
  std::vector<double> block = method.numbers("weight_block_size");
  const auto is_size = [](double size) { return size >= 1 && size <= INT32_MAX && size == std::floor(size); };
  if (!block.empty() && (block.size() != 2 || !is_size(block[0]) || !is_size(block[1]))) {
    fail(method.source(), ": weight_block_size is [", join(block), "], but must be two whole numbers above 0");
  }
  return block;
}

}  // namespace

bool is_fp8(const import::Config& config) {
  const import::Config method = config.section("quantization_config");
  const std::string name = method.text("quant_method", "");
  return (name == "fp8" && method.text("fmt", "e4m3") == "e4m3") || name == "fbgemm_fp8" ||
         (name == "compressed-tensors" && method.text("format", "") == "float-quantized");
}

ops::Scales Weights::scales_of(const std::string& tensor) {
  const NeededTensor codes = tensors_.at(tensor);
  if (codes.format->name != ops::kFp8) return {};
  const int64_t rows = codes.shape[codes.shape.size() - 2];
  const int64_t columns = codes.columns();
  const std::vector<double> block = block_of(checkpoint_.config);
  ops::Scales scales{.suffix = has(tensor + "_scale") ? "_scale" : "_scale_inv",
                     .rows = block.empty() ? 1 : static_cast<int64_t>(block[0]),
                     .columns = block.empty() ? columns : static_cast<int64_t>(block[1])};
  const std::string name = tensor + scales.suffix;
  std::vector<int64_t> shape = {ceil_div(rows, scales.rows), ceil_div(columns, scales.columns)};
  if (codes.shape.size() > 2) shape.insert(shape.begin(), codes.shape[0]);
  if (block.empty() && has(name) && codes.shape.size() == 2) {
    const std::vector<int64_t>& stored = checkpoint_.tensors.at(name).shape;
    const bool is_single = stored.size() <= 2 && std::ranges::count(stored, 1) == std::ssize(stored);
    if (is_single) scales.rows = ops::Scales::kAllRows;
    if (is_single || stored == std::vector{rows}) shape = stored;
  }
  need(name, shape, false);
  NeededTensor& needed = tensors_.at(name);
  if (needed.shape.empty()) needed.shape = {1};
  if (needed.source == nullptr) needed.format = ops::find_format("f32");
  needed.typical = static_cast<float>(1 / (kTypicalCode * std::sqrt(static_cast<double>(columns))));
  scales.stored = needed.format;
  // Activations that are rounded get their scales at run time, so a stored one does not apply.
  ignore(tensor.substr(0, tensor.rfind('.')) + ".input_scale");
  return scales;
}

}  // namespace treadle::models
