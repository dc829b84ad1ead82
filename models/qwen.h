#pragma once

#include "models/decoder.h"

namespace treadle::models {

// Llama with biases on the queries, keys and values, and if asked a sliding window in the later layers.
class Qwen2 : public Decoder {
 public:
  using Decoder::Decoder;

 protected:
  bool has_bias(const std::string& module, const std::string& name) const override;
  int64_t window(int64_t index) const override;
};

// Qwen2 with a norm on each head's query and key in place of the biases.
class Qwen3 : public Qwen2 {
 public:
  using Qwen2::Qwen2;

 protected:
  bool has_bias(const std::string& module, const std::string& name) const override;
  ops::Halves project_heads(ir::Graph& graph, const std::string& module, const std::string& name, const ir::Tensor& x,
                            int64_t heads) override;
};

}  // namespace treadle::models
