#include "support/cancellation.h"

#include <utility>

namespace treadle {
namespace {

thread_local const std::atomic<bool>* current_flag = nullptr;

}  // namespace

CancellationScope::CancellationScope(const std::atomic<bool>* flag) : outer_(std::exchange(current_flag, flag)) {}
CancellationScope::~CancellationScope() { current_flag = outer_; }

const std::atomic<bool>* CancellationScope::flag() { return current_flag; }

bool is_cancelled() { return current_flag != nullptr && *current_flag; }

void stop_if_cancelled() {
  if (is_cancelled()) throw Cancelled();
}

}  // namespace treadle
