#pragma once

#include "compiler/scheduled_model.h"

namespace treadle::compiler {

// Machine code, buffers and launches: what the runtime needs to run the model on one target.
runtime::Library build_library(const Model& model, const ScheduledModel& scheduled, const target::Target& target);

}  // namespace treadle::compiler
