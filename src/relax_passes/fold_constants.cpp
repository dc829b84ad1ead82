#include "relax_passes/fold_constants.h"

#include <algorithm>

#include "ir/interpreter.h"
#include "ir/walk.h"
#include "relax_passes/outline.h"
#include "support/text.h"

namespace treadle::relax {
namespace {

// Larger results would cost more to store and load than to compute.
constexpr int64_t kMaxTurns = 1 << 16;

bool is_constant(const ir::Graph& graph, const ir::Definition& definition) {
  const auto has_role = [&](const std::string& tensor, ir::Role role) { return graph.tensors.at(tensor).role == role; };
  int64_t turns = 1;
  bool counted = false;
  const ir::Body body = {definition.statement()};
  walk(body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* loop = statement.as<ir::Loop>()) turns = std::min(turns * loop->extent->bounds.high, kMaxTurns + 1);
  });
  for (const ir::Expr& scalar : graph.scalars())
    for_each_expr(body[0], [&](const ir::Expr& expr) { counted |= uses(expr, scalar->name); });
  return turns <= kMaxTurns && !counted && definition.is_dense() &&
         std::ranges::all_of(buffers_read(body[0]), [&](auto& name) { return has_role(name, ir::Role::kConstant); }) &&
         std::ranges::all_of(buffers_written(body[0]),
                             [&](auto& name) { return has_role(name, ir::Role::kTemporary); });
}

void fold(ir::Graph& graph, const ir::Definition& definition) {
  const ir::Statement statement = definition.statement();
  const Call call = outline(graph, {statement}, buffers_written(statement));
  std::vector<std::span<std::byte>> arguments(call.kernel.argument_count());
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    std::string& contents = graph.tensors.at(call.tensors[i]).contents;
    contents.resize(call.kernel.buffers[i].bytes());
    arguments[call.kernel.buffers[i].argument] = std::as_writable_bytes(std::span(contents));
  }
  const std::vector<int32_t> scalars(call.kernel.scalars.size(), 1);
  interpret(call.kernel, arguments, scalars);
  for (const std::string& name : buffers_written(statement)) {
    ir::TensorInfo& tensor = graph.tensors.at(name);
    tensor.role = ir::Role::kConstant;
    tensor.storage = cat(ir::hint_of(name), '#', std::hash<std::string>()(tensor.contents));
  }
}

}  // namespace

void fold_constants(ir::Graph& graph) {
  std::vector<ir::Definition> kept;
  for (ir::Definition& definition : graph.definitions) {
    if (is_constant(graph, definition)) {
      fold(graph, definition);
    } else {
      kept.push_back(std::move(definition));
    }
  }
  graph.definitions = std::move(kept);
}

}  // namespace treadle::relax
