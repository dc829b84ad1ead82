#pragma once

#include "compiler/scheduled_model.h"

namespace treadle::compiler {

struct BuiltLibrary {
  runtime::Library library;  // machine code, buffers and launches: what runs the model on one target
  std::string report;        // see report.h
};

BuiltLibrary build_library(const Model& model, const ScheduledModel& scheduled, const target::Target& target);

}  // namespace treadle::compiler
