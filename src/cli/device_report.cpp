#include "cli/device_report.h"

#include <sys/utsname.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "cli/child_process.h"
#include "cli/console.h"
#include "cli/devices.h"
#include "cli/kernel_check.h"
#include "runtime/drivers/device_choice.h"
#include "support/temporary_folder.h"

namespace treadle::cli {
namespace {

constexpr unsigned kLimitSeconds = 900;

// A GPU's driver may end the process when a kernel faults, so only child processes load one.
Json in_child_process(const std::function<Json()>& work) {
  const auto as_text = [&] { return work().dump(-1, ' ', false, Json::error_handler_t::replace); };
  return Json::parse(run_in_child_process(as_text, kLimitSeconds));
}

Json find_devices(const std::string& name) {
  try {
    return in_child_process([&] {
      std::vector<runtime::DriverReport> reports = runtime::list_devices();
      if (name != "auto") reports = {{.devices = {runtime::choose_device(name, reports)}}};
      return describe_devices(reports);
    });
  } catch (const Error& error) {
    fail("listing the devices: ", error.what());
  }
}

Json run_check(const KernelCheck& check, const std::string& device) {
  const auto [quantization, tolerance] = check.precision();
  try {
    return in_child_process([&] {
      Json results = Json::array();
      for (const auto& [step, error] : check.run(*runtime::open_device(device))) {
        results.push_back({{"quantization", quantization},
                           {"step", step},
                           {"error", error},  // null if it is not finite
                           {"tolerance", tolerance},
                           {"passed", error <= tolerance}});
      }
      return results;
    });
  } catch (const Error& error) {
    return Json::array({{{"quantization", quantization}, {"problem", error.what()}, {"passed", false}}});
  }
}

std::string scientific(const Json& number) {
  std::array<char, 16> text = {"NaN"};
  if (!number.is_null()) std::snprintf(text.data(), text.size(), "%.1e", number.get<double>());
  return text.data();
}

std::string text_of(const Json& object, const char* key) { return object.at(key).get<std::string>(); }

std::string format_device(const Json& device) {
  std::string text = cat('\n', text_of(device, "device"), ": ", text_of(device, "name"), " (", text_of(device, "kind"),
                         device.at("runtime").is_null() ? "" : ", " + text_of(device, "runtime"), ")\n");
  if (device.at("target").is_null()) return text + "not checked: the compiler has no target for it\n";
  text += cat("target ", text_of(device, "target"), "; features ",
              join(device.at("features").get<std::vector<std::string>>(), " "), '\n');
  Table rows = {{"result", "weights", "step", "error", "tolerance"}};
  std::string problems;
  for (const Json& check : device.at("checks")) {
    if (check.contains("problem")) {
      problems += cat("FAIL    ", text_of(check, "quantization"), ": ", text_of(check, "problem"), '\n');
    } else {
      rows.push_back({check.at("passed") == true ? "PASS" : "FAIL", text_of(check, "quantization"),
                      text_of(check, "step"), scientific(check.at("error")), scientific(check.at("tolerance"))});
    }
  }
  return cat(text, rows.size() > 1 ? format_table(rows, "lllrr") : "", problems);
}

std::string format_report(const Json& report) {
  std::string text = cat("treadle ", text_of(report, "version"), " on ", text_of(report, "system"), '\n');
  for (const Json& device : report.at("devices")) text += format_device(device);
  return cat(text, format_problems(report), '\n', report.at("passed") == true ? "PASS" : "FAIL", '\n');
}

std::string system_name() {
  utsname system{};
  uname(&system);
  return cat(system.sysname, ' ', system.release, ' ', system.machine);
}

}  // namespace

void check_devices(const Arguments& arguments) {
  Json report = {{"version", TREADLE_VERSION}, {"system", system_name()}};
  report.update(find_devices(arguments.model.device));

  const TemporaryFolder folder;
  setenv("TREADLE_CACHE", (folder.path() / "cache").c_str(), 1);
  std::vector<KernelCheck> checks;
  std::vector<std::string> failed;
  for (Json& device : report.at("devices")) {
    const std::string id = text_of(device, "device");
    Json& results = device["checks"] = Json::array();
    if (device.at("target").is_null()) {
      if (arguments.model.device != "auto") failed.push_back(id);
      continue;
    }
    for (size_t i = 0; i < kCheckedPrecisions.size(); ++i) {
      const Precision& precision = kCheckedPrecisions[i];
      note(cat("Checking ", id, " in ", precision.quantization));
      if (i == checks.size()) checks.emplace_back(folder.path() / precision.quantization, precision);
      for (const Json& result : run_check(checks[i], id)) results.push_back(result);
    }
    if (std::ranges::any_of(results, [](const Json& result) { return result.at("passed") == false; })) {
      failed.push_back(id);
    }
  }
  report["passed"] = failed.empty();
  if (arguments.json) {
    print_json(report);
  } else {
    print(format_report(report));
  }
  if (!failed.empty()) {
    fail("the check failed on ", join(failed), ". Use another --device, and send the report to Treadle's authors.");
  }
}

}  // namespace treadle::cli
