// A request's `tools` and `tool_choice`.
#pragma once

#include <string>
#include <vector>

#include "serve/fields.h"
#include "serve/tool_format.h"

namespace treadle::serve {

struct Tools {
  // What the model is shown: a list in OpenAI's shape, with each description and schema present. Empty for "none".
  Json offered = Json::array();
  std::vector<std::string> callable;
  std::vector<bool> strict;  // for each that is offered
  bool forced = false;       // the answer must be a call
};

Tools read_tools(const Field& request);

// A schema for one call of a callable tool, or else for a value that fits `answer`, if that is given. Where a
// tool's own schema cannot be enforced, any object will do, unless the tool is strict.
Json call_schema(const Tools& tools, const ToolFormat& format, const Json* answer);

// Tells a model of the tools, where its template would not.
std::string explain_tools(const Tools& tools, const ToolFormat& format);

}  // namespace treadle::serve
