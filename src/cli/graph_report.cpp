#include "cli/graph_report.h"

#include <nlohmann/json.hpp>

#include "cli/console.h"
#include "runtime/executor.h"
#include "support/error.h"

namespace treadle::cli {
namespace {

using runtime::Formula;

// The library's reader has checked the formula.
std::string format_extent(const Formula& extent, const std::vector<runtime::Size>& sizes) {
  using enum Formula::Op;
  std::vector<std::string> stack;
  for (const auto& [op, constant] : extent.steps) {
    if (op == kConstant || op == kCount) {
      stack.push_back(op == kCount ? sizes.at(constant).name : cat(constant));
      continue;
    }
    const std::string right = std::move(stack.back());
    stack.pop_back();
    const char* function = op == kMin ? "min" : op == kMax ? "max" : "";
    const char* sign = op == kAdd ? " + " : op == kMultiply ? " * " : op == kDivide ? " // " : ", ";
    stack.back() = cat(function, '(', stack.back(), sign, right, ')');
  }
  const std::string& text = stack.back();
  return text.starts_with('(') ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::string describe_graph(const runtime::Library& library, Json& facts) {
  if (library.functions.empty()) fail("the package has no function; save it again");
  const runtime::Function& function = library.functions.back();
  Table rows;
  facts["sizes"] = Json::object();
  for (const auto& [name, most] : function.sizes) {
    facts["sizes"][name] = most;
    rows.push_back({"  size", name, cat("up to ", most)});
  }
  facts["inputs"] = facts["outputs"] = Json::array();
  for (const runtime::Port& port : function.ports) {
    std::vector<std::string> extents;
    Json shape = Json::array();
    for (const Formula& extent : port.shape) {
      extents.push_back(format_extent(extent, function.sizes));
      const bool is_fixed = extent.steps.size() == 1 && extent.steps[0].op == Formula::Op::kConstant;
      shape.push_back(is_fixed ? Json(extent.steps[0].constant) : Json(extents.back()));
    }
    facts[port.is_output ? "outputs" : "inputs"].push_back(
        {{"name", port.name}, {"dtype", port.type}, {"shape", shape}});
    rows.push_back({port.is_output ? "  output" : "  input", port.name, cat(port.type, " [", join(extents), ']')});
  }
  const uint64_t weights = runtime::memory_needs(library).weights;
  facts["weight_bytes"] = weights;
  facts["working_bytes"] = function.scratch_bytes;
  rows.push_back({"  memory", "weights", format_bytes(weights)});
  rows.push_back({"  memory", "working", format_bytes(function.scratch_bytes)});
  return format_table(rows, "lll");
}

}  // namespace treadle::cli
