#pragma once

#include <functional>
#include <string>

namespace treadle::cli {

// What `work` returns when it runs in a copy of this process, where a crash or a hang harms nothing else. Throws if
// `work` throws, crashes or outlasts `limit_seconds`. This process must have one thread and no GPU driver loaded.
std::string run_in_child_process(const std::function<std::string()>& work, unsigned limit_seconds);

}  // namespace treadle::cli
