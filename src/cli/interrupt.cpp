#include "cli/interrupt.h"

#include <atomic>

namespace treadle::cli {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

InterruptCatcher::InterruptCatcher(int signal) : signal_(signal) {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(signal_, &action, &previous_);
}

InterruptCatcher::~InterruptCatcher() { sigaction(signal_, &previous_, nullptr); }

bool InterruptCatcher::caught() { return interrupted; }
void InterruptCatcher::clear() { interrupted = false; }

}  // namespace treadle::cli
