#include <exception>
#include <new>

#include "cli/arguments.h"
#include "cli/console.h"

int main(int argc, char** argv) {
  namespace cli = treadle::cli;
  try {
    if (const auto arguments = cli::parse_arguments(argc, argv)) arguments->command(*arguments);
    return 0;
  } catch (const cli::UsageError& error) {
    cli::note_error(error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    cli::note_error("out of memory. Close other programs, or choose a smaller --context or --quantization.");
  } catch (const std::exception& error) {
    cli::note_error(error.what());
  }
  return 1;
}
