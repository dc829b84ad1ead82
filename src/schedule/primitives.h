// The schedule primitives. Each changes how a kernel runs and not what it computes, up to the rounding of sums.
// An illegal use throws an Error that names the loop or block and the reason. Schedule is the way to call them:
// it keeps the trace, and keeps the kernel whole when one throws.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace treadle::schedule {

using Name = std::string;
using Names = std::vector<Name>;

// Loops (loops.cpp)

// Gives an outer loop and one for each factor. If they overshoot, the blocks inside get a guard.
Names split(ir::Kernel& kernel, const Name& loop, std::span<const int64_t> factors);
// Directly nested loops, outermost first, become one.
Name fuse(ir::Kernel& kernel, const Names& loops);
// Permutes loops of one perfect nest among their places.
void reorder(ir::Kernel& kernel, const Names& loops);
void bind(ir::Kernel& kernel, const Name& loop, ir::LoopKind kind, int64_t thread_stride);
// The earlier of two sibling loops of equal extent joins the later, which it returns. Of what the earlier writes, a
// turn of the later may read only that turn's slice of a tile.
Name merge(ir::Kernel& kernel, const Name& earlier, const Name& later);
// Drops the guards on a block's reduction loops, and has the extra turns add nothing.
void pad(ir::Kernel& kernel, const Name& block);

// Memory (memory.cpp, compute_at.cpp, pack.cpp)

// Computes, in each turn of `loop`, just the tile of `block` that the turn reads. Its buffers shrink to the tile
// and become registers. If there are readers elsewhere, this moves a copy. Returns the block that moved.
// With `overhang`, a tile keeps its full size even where it is larger than the whole, and starts the turn.
Name compute_at(ir::Kernel& kernel, const Name& block, const Name& loop, bool overhang);
void inline_block(ir::Kernel& kernel, const Name& block);
// Has `readers` read a copy of `buffer`. The copy's block and buffer have the returned name.
Name cache_read(ir::Kernel& kernel, const Name& buffer, const Names& readers);
// Has `block` write new buffers, which the returned block copies to the old ones.
Name cache_write(ir::Kernel& kernel, const Name& block);
void set_scope(ir::Kernel& kernel, const Name& buffer, ir::Scope scope);
void set_layout(ir::Kernel& kernel, const Name& buffer, ir::Layout layout);
void prefetch(ir::Kernel& kernel, const Name& buffer, int64_t bytes);
// A hint that each element of an argument is read by `groups` neighbouring groups, so caches need not keep it.
void read_once(ir::Kernel& kernel, const Name& buffer, int64_t groups);
// Gives a loop's shared buffer two copies, so that a turn can fill one while the last turn's is still being read.
void alternate(ir::Kernel& kernel, const Name& buffer);
// Lays `buffer` out in the order in which `block` reads it, with neighbouring lanes `lane_bytes` apart.
// Fields narrower than a byte are interleaved, so that one mask gives four neighbours for a dot instruction.
void pack(ir::Kernel& kernel, const Name& buffer, const Name& block, int64_t lane_bytes);

// Matrix instructions (matrix.cpp). These round an operand to 16 bits. See also stream.h.

// Cuts a loop into `digits`, slowest first, as a layout does an index. Those that name threads are bound, and the
// rest unrolled. Returns a loop for each digit.
Names distribute(ir::Kernel& kernel, const Name& loop, std::span<const ir::Digit> digits);
// Has the nest of `loops`, which are m, n and k, run as one instruction from target/instructions.h. Its sums must be
// registers that other blocks distribute as the instruction's layout says.
void tensorize_matrix(ir::Kernel& kernel, const Names& loops, const Name& instruction);
// Gives one factor of a block's product a buffer and a block of its own, of the returned name. It holds f16, or
// bf16 or FP8 codes where both factors are such.
Name cache_operand(ir::Kernel& kernel, const Name& block, int64_t assignment, int64_t side);
// Has each turn read its arguments into registers `turns` turns before it needs them.
void pipeline(ir::Kernel& kernel, const Name& loop, int64_t turns);

// Reductions (rfactor.cpp, factor.cpp, online.cpp, tensorize.cpp)

// Each turn of the reduction loop gets a partial result of its own, so the loop becomes spatial.
// Returns the block that combines them and its copy of the loop.
Names rfactor(ir::Kernel& kernel, const Name& loop);
// Cuts a definition's sum in parts of so many `terms`, for separate groups; the first may have fewer. Returns the block
// of partial sums, whose first axis is the part. `block` then adds them, with no loop.
Name split_sum(ir::Kernel& kernel, const Name& block, int64_t terms);
// Rewrites a sum of scaled integer products as a sum, over groups of `group` terms, of scale times integer sum.
// `block` then sums over groups. Returns the block of integer sums. FP8 numbers may stand for the integers.
Name factor(ir::Kernel& kernel, const Name& block, int64_t group);
// The largest group for which factor() can lift every scale; 0 if there is none.
int64_t factor_group(const ir::Block& block, const Name& reduction_loop);
// `block` takes a maximum m of x, and the blocks after it sum exp(x - m) times anything. They become one pass in
// steps of `tile`, which rescales the sums whenever m grows, and skips the steps that a mask on x rules out.
// `block` may instead be a lone sum of weights times anything. Returns the pass's loop and the block that computes a
// step's weights. Past the end, the sums have a guard, or if `padded`, take zeros for what the weights multiply.
// With a `slack`, it rescales only when m has grown by more than that, and once at the end.
Names online(ir::Kernel& kernel, const Name& block, int64_t tile, bool padded, int64_t slack);
// As rfactor, for the blocks that `online` takes. Each of `parts` shares of the length, in whole `tile`s, gets a
// maximum and sums of its own, which the old blocks then combine. Returns the new maximum, the new sums, and for
// each of their shapes a block that stores them, the narrowest first. Unless `means` is f32, the wider sums are stored
// as weighted means, rounded to that type.
Names rfactor_online(ir::Kernel& kernel, const Name& block, int64_t parts, int64_t tile, ir::Type means);
// Replaces an innermost reduction loop with one instruction from target/instructions.h.
void tensorize(ir::Kernel& kernel, const Name& loop, const Name& instruction);

}  // namespace treadle::schedule
