#include <algorithm>

#include "ir/rewrite.h"
#include "ir/streaming.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "support/error.h"

namespace treadle::lower {
namespace {

using ir::Expr;

void index_by(ir::Statement& loop, const std::string& buffer, const Expr& copy) {
  const auto with_copy = [&](std::vector<Expr> indices) {
    indices.push_back(copy);
    return indices;
  };
  replace_exprs(loop, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      return node->op == ir::Op::kLoad && node->name == buffer ? with_args(node, with_copy(node->args)) : node;
    });
  });
  *body_of(loop) = transform(std::move(*body_of(loop)), [&](ir::Statement statement) {
    if (auto* block = statement.as<ir::Block>()) {
      for (ir::Assignment& assignment : block->assignments) {
        if (assignment.buffer == buffer) assignment.indices = with_copy(assignment.indices);
      }
    }
    return ir::Body{std::move(statement)};
  });
}

void add_copies(ir::Buffer& buffer, int64_t copies) {
  buffer.layout = buffer.effective_layout();
  buffer.layout.digits.insert(buffer.layout.digits.begin(), {static_cast<int>(buffer.shape.size()), 1, copies});
  if (buffer.layout.swizzled >= 0) {
    ++buffer.layout.swizzled;
    ++buffer.layout.swizzle_by;
  }
  buffer.shape.push_back(copies);
}

// A turn's fills move to the end of an earlier turn, and those of the first turns to before the loop.
ir::Body fill_ahead(const ir::Kernel& kernel, ir::Loop loop, int64_t copies) {
  const auto barrier = std::ranges::find_if(loop.body, [](const ir::Statement& s) { return s.as<ir::Barrier>(); });
  const ir::Body fills(loop.body.begin(), barrier);
  for (const ir::Statement& fill : fills) {
    const auto alternates = [&](const std::string& name) { return kernel.buffer(name).alternates; };
    const auto is_constant = [&](const std::string& name) {
      return kernel.buffer(name).argument >= 0 && !kernel.buffer(name).written;
    };
    if (barrier == loop.body.end() || !std::ranges::all_of(buffers_written(fill), alternates) ||
        !std::ranges::all_of(buffers_read(fill), is_constant))
      fail("loop ", loop.name(), " streams, so it must start by copying arguments to alternating buffers");
  }
  loop.body.erase(loop.body.begin(), barrier);
  const std::vector<std::string> locals = loop.locals;
  const auto indexed = [&](ir::Statement statement, const Expr& turn) {
    for (const std::string& local : locals) {
      if (kernel.buffer(local).alternates) index_by(statement, local, turn % copies);
    }
    return statement;
  };
  const auto add_fills = [&](const Expr& turn, ir::Body& into) {
    ir::Body moved = fills;
    // Past the end, it copies the last turn's tiles again.
    substitute(moved, {{loop.name(), min(turn, loop.extent - 1)}});
    for (ir::Statement& fill : moved) into.push_back(indexed(std::move(fill), turn));
  };
  for (ir::Statement& statement : loop.body) {
    if (statement.as<ir::Barrier>() == nullptr) statement = indexed(std::move(statement), loop.variable);
  }
  add_fills(loop.variable + loop.loads_ahead, loop.body);
  ir::Body result;
  for (int turn = 0; turn < loop.loads_ahead; ++turn) add_fills(turn, result);
  result.push_back({ir::Barrier{}});
  result.push_back({std::move(loop)});
  return result;
}

}  // namespace

void alternate_buffers(ir::Kernel& kernel) {
  kernel.body = transform(std::move(kernel.body), [&](ir::Statement statement) {
    const auto* loop = statement.as<ir::Loop>();
    if (loop == nullptr || loop->variable->bounds.high == 0) return ir::Body{std::move(statement)};
    const bool is_streaming = loop->loads_ahead > 0 && streams(kernel);
    const int64_t copies = is_streaming ? ir::streamed_copies(loop->loads_ahead) : 2;
    for (const std::string& local : std::vector(loop->locals)) {
      if (!kernel.buffer(local).alternates) continue;
      if (!is_streaming) index_by(statement, local, loop->variable % copies);
      add_copies(kernel.buffer(local), copies);
    }
    return is_streaming ? fill_ahead(kernel, *loop, copies) : ir::Body{std::move(statement)};
  });
}

}  // namespace treadle::lower
