#pragma once

#include <csignal>

namespace treadle::cli {

// While one exists, Ctrl-C is noted and breaks a blocked read, but does not end the program.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether Ctrl-C has come since the last clear().
  static bool caught();
  static void clear();

 private:
  struct sigaction previous_{};
};

}  // namespace treadle::cli
