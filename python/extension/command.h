#pragma once

#include "cli/arguments.h"
#include "extension/bindings.h"

namespace treadle::python {

// Reads a command line, as bytes and without the program's name. Python's keyword arguments come this way, so they are
// checked as flags are and mean the same.
cli::Arguments parse_command(const nb::list& words);

}  // namespace treadle::python
