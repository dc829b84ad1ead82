#pragma once

#include <csignal>

namespace treadle::cli {

// While one exists, the signal is noted and breaks a blocked read, but does not end the program.
class InterruptCatcher {
 public:
  explicit InterruptCatcher(int signal = SIGINT);
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether a signal has come since the last clear().
  static bool caught();
  static void clear();

 private:
  int signal_;
  struct sigaction previous_{};
};

}  // namespace treadle::cli
