#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/model_source.h"

namespace treadle::cli {

void run_compile(const Arguments& arguments) {
  const std::string& folder = arguments.compile.output;
  std::vector<std::string> targets = arguments.targets;
  if (targets.empty()) targets.push_back(default_target(arguments.model));
  compiler::compile_package(fetch_checkpoint(arguments.model), targets, compiler_options(arguments.model), folder);

  // One name may have stood for several targets.
  std::vector<std::string> written;
  for (const auto& target : runtime::read_manifest(folder).targets) written.push_back(target.needs.name);
  if (arguments.json) {
    print_json({{"package", folder}, {"targets", written}});
  } else {
    note(cat("Wrote ", folder, " for ", join(written)));
  }
}

}  // namespace treadle::cli
