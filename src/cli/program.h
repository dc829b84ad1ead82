#pragma once

namespace treadle::cli {

// All that `treadle` does, and its exit code. The Python package runs it too.
int run_program(int argc, const char* const* argv);

}  // namespace treadle::cli
