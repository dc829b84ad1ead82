// A matrix of N rows and K columns that several tensors hold together. With W words of codes and G groups in a row:
//
//                       codes                  scales               zero points
//   GPTQ                qweight [W, N]         scales [G, N]        qzeros [G, words for N]
//   AWQ                 qweight [K, N / 8]     scales [G, N]        qzeros [G, N / 8]
//   compressed-tensors  weight_packed [N, W]   weight_scale [N, G]  weight_zero_point [words for N, G], or none
//   MLC                 q_weight [N, W]        q_scale [N, G]       none
//
// Models see one tensor of rows of blocks. A block has its scale, a byte for its zero point (but not MLC's), and its
// codes from the low bits up. Of 3-bit codes it has the two low bits of all, and then the high ones.
#pragma once

#include "import/packing.h"

namespace treadle::import {

struct PackedMatrix {
  Packing packing;
  int64_t rows = 0;
  int64_t columns = 0;
  TensorInfo codes;
  TensorInfo scales;
  std::optional<TensorInfo> zeros;
  // With act-order, the stored column of each of ours, which are sorted by group. Otherwise empty.
  std::vector<int32_t> column_order;

  int64_t words() const;
  int64_t groups() const;
  int64_t scale_bytes() const { return scales.format == "f32" ? 4 : 2; }
  int64_t header_bytes() const { return scale_bytes() + (packing.method == Packing::Method::kMlc ? 0 : 1); }
  int64_t block_bytes() const { return header_bytes() + packing.block() * packing.bits / 8; }
  int64_t row_bytes() const;
};

// Replaces the tensors of each packed module by MODULE.weight, and checks their types and shapes.
void join_packed_tensors(const Packing& packing, std::map<std::string, TensorInfo>& tensors);

}  // namespace treadle::import
