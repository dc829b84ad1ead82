#include "compiler/winners.h"

#include <algorithm>

#include "compiler/cache_root.h"
#include "import/environment.h"
#include "support/error.h"
#include "tune/records/database.h"
#include "tune/records/record_file.h"

namespace treadle::compiler {
namespace {

// Raise it when a decision changes its meaning, or the rules change so much that old winners may lose.
constexpr int kRulesRevision = 1;

std::string compiler_version() { return cat(TREADLE_VERSION, " rules ", kRulesRevision); }

std::vector<records::Winner> own_winners() {
  if (ignores_records()) return {};
  try {
    if (std::error_code ignored; !std::filesystem::exists(database_file(), ignored)) return {};
    std::vector<records::Winner> winners = records::Database(database_file()).winners();
    std::erase_if(winners, [](const records::Winner& winner) { return winner.scope.compiler != compiler_version(); });
    return winners;
  } catch (const Error&) {
    return {};
  }
}

bool is_for(const records::Winner& winner, const runtime::DeviceInfo& device) {
  return winner.scope.target.starts_with(device.driver) && winner.scope.device == device.name &&
         winner.scope.driver == device.driver_version;
}

}  // namespace

bool ignores_records() {
  const std::string value = import::first_variable({"TREADLE_TUNING"});
  if (!value.empty() && value != "on" && value != "off") fail("TREADLE_TUNING is '", value, "'; set it to on or off");
  return value == "off";
}

Path database_file() { return cache_root() / "tuning.sqlite"; }

records::Scope scope_of(const target::Target& target, const runtime::DeviceInfo* device) {
  return {.target = cat(target.name, " units=", target.compute_units, " subgroup=", target.subgroup_size, " threads=",
                        target.max_threads, " shared=", target.max_shared_bytes, ' ', join(target.features, " ")),
          .device = device != nullptr ? device->name : "",
          .driver = device != nullptr ? device->driver_version : "",
          .compiler = compiler_version()};
}

Winners winners_for(records::Scope scope) {
  if (ignores_records()) return {};
  Winners winners;
  const auto take = [&](const records::Winner& winner) {
    try {
      winners[winner.kernel] = parse_decisions(winner.decisions, "a record");
    } catch (const Error&) {
      winners.erase(winner.kernel);
    }
  };
  const std::vector<records::Winner> own = own_winners();
  if (scope.device.empty()) {
    for (const records::Winner& winner : own) {
      if (winner.scope.target == scope.target) scope = winner.scope;
    }
  }
  for (records::Winner winner : records::shipped_winners()) {
    winner.scope.driver = scope.driver;
    if (winner.scope == scope) take(winner);
  }
  for (const records::Winner& winner : own) {
    if (winner.scope == scope) take(winner);
  }
  return winners;
}

std::string state_of_winners(const runtime::DeviceInfo& device) {
  std::set<std::string> lines;
  for (const records::Winner& winner : own_winners()) {
    if (is_for(winner, device)) lines.insert(cat(winner.scope.target, ' ', winner.kernel, ' ', winner.decisions));
  }
  return join(lines, "\n");
}

std::optional<runtime::DeviceInfo> tuned_device(const std::string& driver) {
  std::vector<records::Winner> own = own_winners();
  std::erase_if(own, [&](const records::Winner& winner) { return !winner.scope.target.starts_with(driver); });
  if (own.empty()) return {};
  for (const runtime::DriverReport& report : runtime::list_devices()) {
    for (const runtime::DeviceInfo& device : report.devices) {
      if (std::ranges::any_of(own, [&](const records::Winner& winner) { return is_for(winner, device); }))
        return device;
    }
  }
  return {};
}

}  // namespace treadle::compiler
