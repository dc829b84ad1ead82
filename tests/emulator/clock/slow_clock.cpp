// Preloaded, this slows the steady clock, so that an emulated GPU seems about as fast as a real one. The engine sizes
// its chunks of prefill by the clock, and would otherwise never reach the kernels for large chunks.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* time) noexcept {
  constexpr int64_t kSecond = 1'000'000'000;
  constexpr int64_t kSlowdown = 10'000;
  if (syscall(SYS_clock_gettime, clock, time) != 0) return -1;
  if (clock == CLOCK_MONOTONIC) {
    const int64_t nanoseconds = (time->tv_sec * kSecond + time->tv_nsec) / kSlowdown;
    *time = {nanoseconds / kSecond, nanoseconds % kSecond};
  }
  return 0;
}
