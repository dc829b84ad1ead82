#include <algorithm>

#include "lower/passes.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace treadle::lower {
namespace {

// Later passes put statements beside a loop. At the root, each would get groups of its own and race with the loop.
ir::Statement in_a_group(const ir::Statement& nest) {
  const auto* loop = nest.as<ir::Loop>();
  if (loop != nullptr && loop->kind == ir::LoopKind::kGroup) return nest;
  ir::Loop group = ir::make_loop("only.group", 1);
  group.kind = ir::LoopKind::kGroup;
  return nest_in({std::move(group)}, nest);
}

Launch make_launch(const ir::Kernel& whole, ir::Body nests, const std::map<std::string, int64_t>& workspace) {
  std::set<std::string> written;
  std::set<std::string> used;
  for (const ir::Statement& nest : nests) {
    written.merge(buffers_written(nest));
    used.merge(buffers_read(nest));
  }
  Launch launch{{.name = whole.name,
                 .stage = whole.stage,
                 .scalars = whole.scalars,
                 .body = std::move(nests),
                 .instructions = whole.instructions,
                 .starts_early = whole.starts_early}};
  for (ir::Buffer buffer : whole.buffers) {
    if (!used.contains(buffer.name) && !written.contains(buffer.name)) continue;
    if (buffer.scope == ir::Scope::kGlobal) {
      const int source = buffer.argument >= 0 ? buffer.argument : kWorkspace;
      if (source == kWorkspace) buffer.byte_offset = workspace.at(buffer.name);
      if (std::ranges::count(launch.arguments, source) == 0) launch.arguments.push_back(source);
      buffer.argument = static_cast<int>(std::ranges::find(launch.arguments, source) - launch.arguments.begin());
      buffer.written = written.contains(buffer.name);
    }
    launch.kernel.buffers.push_back(std::move(buffer));
  }
  return launch;
}

}  // namespace

Lowered split_launches(const ir::Kernel& scheduled) {
  Lowered lowered;
  std::map<std::string, int64_t> workspace;
  for (const ir::Buffer& buffer : scheduled.buffers) {
    if (buffer.scope != ir::Scope::kGlobal || buffer.argument >= 0) continue;
    workspace[buffer.name] = lowered.workspace_bytes;
    lowered.workspace_bytes += round_up(buffer.bytes(), 256);
  }
  std::vector<ir::Body> parts;
  for (const ir::Statement& nest : scheduled.body) {
    const auto must_wait = [&](const ir::Statement& earlier) { return conflict(earlier, nest); };
    size_t part = parts.size();
    while (part > 0 && std::ranges::none_of(parts[part - 1], must_wait)) --part;
    if (part == parts.size()) parts.emplace_back();
    parts[part].push_back(in_a_group(nest));
  }
  for (ir::Body& part : parts) {
    lowered.launches.push_back(make_launch(scheduled, std::move(part), workspace));
    if (parts.size() > 1) lowered.launches.back().kernel.name += cat("_part", lowered.launches.size());
  }
  return lowered;
}

}  // namespace treadle::lower
