// Convolution in two dimensions, and its gradients, as products of matrices whose elements are found by index
// arithmetic. Images are [batch, channel, height, width], and filters [output channel, input channel, height, width].
#pragma once

#include "ir/graph.h"

namespace treadle::ops {

// How a filter moves along one dimension of an image.
struct Sweep {
  int64_t input = 1;
  int64_t filter = 1;
  int64_t stride = 1;
  int64_t padding = 0;

  int64_t output() const { return (input + 2 * padding - filter) / stride + 1; }
};

struct Convolution {
  Sweep down;
  Sweep across;
};

// [batch, output channel, pixel], where the pixels go row by row.
ir::Tensor convolve(ir::Graph& graph, const Convolution& shape, const ir::Tensor& image, const ir::Tensor& filters);
// [batch, input channel, pixel]
ir::Tensor gradient_of_image(ir::Graph& graph, const Convolution& shape, const ir::Tensor& gradient,
                             const ir::Tensor& filters);
// [output channel, element of its filter]. `groups` is as for long_product.
ir::Formula gradient_of_filters(ir::Graph& graph, const Convolution& shape, const ir::Tensor& gradient,
                                const ir::Tensor& image, int64_t groups);

}  // namespace treadle::ops
