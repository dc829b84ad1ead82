#include "lower/passes.h"

namespace treadle::lower {
namespace {

using ir::Expr;
using ir::Op;
using ir::Type;

Expr through_word(const Expr& node) {
  return node->op == Op::kLoad && bits_of(node->stored) < 32
             ? load_through_word(node->name, node->stored, node->args[0])
             : node;
}

}  // namespace

Expr load_through_word(const std::string& buffer, Type stored, const Expr& index) {
  const int bits = bits_of(stored);
  const Expr word = load(buffer, Type::kI32, {index / (32 / bits)});
  const Expr shift = index % (32 / bits) * bits;
  const bool high = as_integer(shift) == 16;
  switch (stored) {
    case Type::kF16: return high ? make(Op::kHalfToFloat, {word}, 1) : make(Op::kHalfToFloat, {word >> shift}, 0);
    case Type::kBF16: return bitcast(high ? word & -0x10000 : word >> shift << 16);
    case Type::kI8: return make(Op::kSignExtend, {word >> shift}, 8);
    default: return (word >> shift) & bounds_of(stored).high;
  }
}

void load_words(ir::Kernel& kernel, const target::Target& target) {
  rewrite_kernel(kernel, [&](const Expr& node) {
    // A tile wants the address of its first word.
    if (node->op == Op::kTile && node->args.size() > 1)
      return with_args(node, {loads_in(node->args[0]).back(), node->args[1], node->args[2]});
    if (target.is_gpu()) return through_word(node);
    if (node->op != Op::kPackBytes) return node;
    const Expr packed = rewrite(node, through_word);
    return packed->op == Op::kPackBytes ? node : packed;
  });
}

}  // namespace treadle::lower
