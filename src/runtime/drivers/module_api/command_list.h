#pragma once

#include "runtime/drivers/module_api/context.h"

namespace treadle::runtime::module_api {

// The first run issues the commands one by one and, while the device works on them, captures them as a graph, which
// later runs replay. A list of one or two commands, or one with timestamps, is always issued one by one.
// Returns without waiting.
void launch_on(Context& context, std::span<const Dispatch> dispatches, Handle stream);

std::unique_ptr<CommandList> make_command_list(Context& context);

}  // namespace treadle::runtime::module_api
