#include "cli/kernel_report.h"

#include <nlohmann/json.hpp>

#include "cli/console.h"
#include "support/error.h"

namespace treadle::cli {
namespace {

using Row = std::vector<std::string>;

std::string whole(const Json& value, const char* absent = "n/a") {
  return value.is_null() ? absent : cat(value.get<int64_t>());
}

std::string scaled(const Json& value, double factor, int decimals, const char* unit) {
  return value.is_null() ? "n/a" : cat(format_fixed(value.get<double>() * factor, decimals), unit);
}

// "33.6 M"
std::string abbreviated(double value) {
  std::string_view suffixes = " kMGTP";
  for (; value >= 1000 && suffixes.size() > 1; suffixes.remove_prefix(1)) value /= 1000;
  return suffixes[0] == ' ' ? format_fixed(value, 0) : cat(format_fixed(value, 1), ' ', suffixes[0]);
}

Row launch_cells(const Json& launch) {
  return {cat("  ", launch.at("name").get<std::string>()),
          whole(launch.at("threads")),
          whole(launch.at("registers")),
          whole(launch.at("spills")),
          whole(launch.at("scratch_bytes")),
          whole(launch.at("shared_bytes")),
          scaled(launch.at("occupancy"), 100, 0, "%")};
}

Row work_cells(const Json& kernel) {
  return {whole(kernel.at("count"), ""), whole(kernel.at("length"), ""),
          format_bytes(kernel.at("bytes").get<uint64_t>()), abbreviated(kernel.at("operations").get<double>()),
          scaled(kernel.at("modelled_seconds"), 1e6, 1, " us")};
}

std::string describe_model(const Json& report) {
  if (report.at("peak_bytes_per_second").is_null())
    return "  No time is modelled: the target is no particular device.\n";
  const Json& matrix = report.at("peak_matrix_operations_per_second");
  return cat("  Times are modelled, not measured: the roofline of ",
             scaled(report.at("peak_bytes_per_second"), 1e-9, 0, " GB/s"), " and ",
             scaled(report.at("peak_vector_operations_per_second"), 1e-12, 1, " TFLOPS"),
             matrix.is_null() ? "" : cat(" (", scaled(matrix, 1e-12, 0, " on matrix cores)")), ".\n");
}

}  // namespace

std::string format_kernel_report(const Json& report, const Path& file) {
  try {
    Table rows = {{"  kernel", "threads", "registers", "spills", "scratch", "LDS", "occupancy", "count", "length",
                   "bytes", "operations", "modelled time"}};
    for (const Json& kernel : report.at("kernels")) {
      for (const Json& launch : kernel.at("launches")) rows.push_back(launch_cells(launch));
      if (kernel.at("launches").empty()) continue;
      // The launches of one kernel share its work.
      for (std::string& cell : work_cells(kernel)) rows.back().push_back(std::move(cell));
    }
    return cat('\n', format_table(rows, "lrrrrrrrrrrr"), describe_model(report));
  } catch (const Json::exception&) {
    fail(file, ": this is not a report on kernels. Delete it, or compile the package again.");
  }
}

}  // namespace treadle::cli
