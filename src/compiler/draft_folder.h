#pragma once

#include "support/files.h"

namespace treadle::compiler {

// A hidden folder beside `destination`, which takes its place at commit() and is removed if that is never reached.
// One process at a time has the draft of a destination; others wait. What a killed one left is cleared.
class DraftFolder {
 public:
  explicit DraftFolder(const Path& destination);
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder();

  const Path& path() const { return draft_; }
  // Replaces whatever folder is there.
  void commit();

 private:
  Path destination_;
  Path draft_;
  int lock_ = -1;
  bool committed_ = false;
};

}  // namespace treadle::compiler
