#include "cli/interrupt.h"

#include <atomic>

namespace treadle::cli {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

InterruptCatcher::InterruptCatcher() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, &previous_);
}

InterruptCatcher::~InterruptCatcher() { sigaction(SIGINT, &previous_, nullptr); }

bool InterruptCatcher::caught() { return interrupted; }
void InterruptCatcher::clear() { interrupted = false; }

}  // namespace treadle::cli
