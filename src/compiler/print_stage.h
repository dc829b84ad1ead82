#pragma once

#include "compiler/scheduled_model.h"

namespace treadle::compiler {

// Each distinct kernel at "algorithm", "trace", "scheduled", "per-lane" or "assembly".
std::string print_stage(const ScheduledModel& scheduled, const target::Target& target, const std::string& stage);

}  // namespace treadle::compiler
