#include "extension/command.h"

#include "cli/program.h"
#include "extension/job.h"

namespace treadle::python {
namespace {

// Points into `words`.
std::vector<const char*> argv_of(const nb::list& words) {
  std::vector<const char*> argv = {"treadle"};
  for (const nb::handle word : words) argv.push_back(nb::cast<nb::bytes>(word).c_str());
  return argv;
}

int run_program(const nb::list& words) {
  const std::vector<const char*> argv = argv_of(words);
  return cli::run_program(static_cast<int>(argv.size()), argv.data());
}

nb::object start_command(const nb::list& words) {
  return Job::start([arguments = parse_command(words)](Job&) -> Job::Result {
    arguments.command(arguments);
    return [] { return nb::none(); };
  });
}

}  // namespace

cli::Arguments parse_command(const nb::list& words) {
  const std::vector<const char*> argv = argv_of(words);
  return cli::parse_arguments(static_cast<int>(argv.size()), argv.data()).value();
}

void bind_command(nb::module_& module) {
  module.def("run_program", run_program);
  module.def("start_command", start_command);
}

}  // namespace treadle::python
