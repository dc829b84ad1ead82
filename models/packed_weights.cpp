// The formats that a quantization_config declares, and the order of columns that act-order gives.
#include <algorithm>
#include <numeric>
#include <random>

#include "import/packed_matrix.h"
#include "models/weights.h"
#include "support/error.h"

namespace treadle::models {
namespace {

constexpr std::string_view kEmbedding = "model.embed_tokens.weight";

std::vector<int32_t> in_order(int64_t columns) {
  std::vector<int32_t> order(columns);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool packs(const import::Packing& packing, const std::string& tensor) {
  const auto is_in_name = [&](const std::string& part) { return tensor.find(part) != std::string::npos; };
  // "gate" spares a router, and not gate_proj.
  if (std::ranges::any_of(packing.spared, [&](const std::string& part) { return is_in_name(part + '.'); }))
    return false;
  if (tensor == kEmbedding) return packing.method == import::Packing::Method::kMlc;
  return tensor.starts_with("model.layers.") || packing.packs_head;
}

}  // namespace

const ops::WeightFormat* Weights::declared_format(const std::string& tensor, bool may_quantize) const {
  const std::string dtype = checkpoint_.config.text("dtype", "float16");
  const std::string plain = dtype == "float32" ? "f32" : dtype == "bfloat16" ? "bf16" : "f16";
  if (may_quantize && packing_ && packs(*packing_, tensor)) return ops::find_format(packing_->format(plain));
  const bool in_fp8 = may_quantize && tensor.starts_with("model.layers.") && is_fp8(checkpoint_.config);
  return ops::find_format(in_fp8 ? ops::kFp8 : plain);
}

std::vector<int32_t> Weights::column_order_of(const std::string& tensor) const {
  if (const auto found = checkpoint_.tensors.find(tensor); found != checkpoint_.tensors.end()) {
    const import::TensorInfo& stored = found->second;
    if (!stored.packed || stored.packed->column_order.empty()) return {};
    if (tensor == kEmbedding)
      fail(stored.file, ": tensor ", stored.stored_name, " is an embedding in act-order, which is not supported");
    return stored.packed->column_order;
  }
  if (!packing_ || !packing_->act_order || packing_->group == 0 || !packs(*packing_, tensor)) return {};
  // Random weights should cost what real ones do, where matrices with one input have one order.
  std::vector<int32_t> order = in_order(tensors_.at(tensor).columns());
  std::ranges::shuffle(order, std::mt19937(order.size()));
  return order;
}

std::vector<int32_t> Weights::column_orders_of(const ops::Weight& stack) const {
  if (!packing_) return {};
  std::vector<int32_t> orders;
  bool any = false;
  for (int64_t i = 0; i < stack.matrices; ++i) {
    std::vector<int32_t> order = column_order_of(stack.own_tensors.empty() ? stack.tensor : stack.own_tensors[i]);
    any |= !order.empty();
    if (order.empty()) order = in_order(stack.columns);
    orders.insert(orders.end(), order.begin(), order.end());
  }
  return any ? orders : std::vector<int32_t>();
}

}  // namespace treadle::models
