#include "compiler/draft_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "support/error.h"

namespace treadle::compiler {
namespace {

namespace fs = std::filesystem;

// -1 if there is no such folder. A file system without locks is used unlocked.
int open_locked(const Path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  while (descriptor >= 0 && flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
  return descriptor;
}

bool still_names(const Path& folder, int descriptor) {
  struct stat named{};
  struct stat held{};
  return stat(folder.c_str(), &named) == 0 && fstat(descriptor, &held) == 0 && named.st_ino == held.st_ino;
}

[[noreturn]] void refuse(const Path& folder, int cause) {
  fail(folder, ": cannot be written: ", std::generic_category().message(cause));
}

}  // namespace

DraftFolder::DraftFolder(const Path& destination) {
  std::error_code problem;
  destination_ = fs::weakly_canonical(fs::absolute(destination), problem);
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  if (!problem) fs::create_directories(destination_.parent_path(), problem);
  if (problem) refuse(destination, problem.value());
  draft_ = destination_.parent_path() / cat('.', destination_.filename(), ".draft");
  // Whoever held the lock has since renamed or removed that folder.
  while (lock_ < 0 || !still_names(draft_, lock_)) {
    if (lock_ >= 0) close(lock_);
    if (mkdir(draft_.c_str(), 0777) != 0 && errno != EEXIST) refuse(destination, errno);
    lock_ = open_locked(draft_);
    if (lock_ < 0 && errno != ENOENT) refuse(draft_, errno);
  }
  for (const fs::directory_entry& leftover : fs::directory_iterator(draft_, problem)) fs::remove_all(leftover, problem);
}

DraftFolder::~DraftFolder() {
  std::error_code ignored;
  if (!committed_) fs::remove_all(draft_, ignored);
  close(lock_);
}

void DraftFolder::commit() {
  if (rename(draft_.c_str(), destination_.c_str()) == 0) {
    committed_ = true;
    return;
  }
  if (errno != ENOTEMPTY && errno != EEXIST) refuse(destination_, errno);
  // The old folder is about to have the draft's name, so the next process must wait for its removal.
  const int old_lock = open_locked(destination_);
  std::error_code problem;
  if (renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, destination_.c_str(), RENAME_EXCHANGE) == 0) {
    std::error_code ignored;
    fs::remove_all(draft_, ignored);
  } else {
    // Some file systems cannot exchange.
    const Path old = cat(draft_, ".old");
    fs::remove_all(old, problem);
    fs::rename(destination_, old, problem);
    if (!problem) fs::rename(draft_, destination_, problem);
    if (!problem) fs::remove_all(old, problem);
  }
  close(old_lock);
  if (problem) refuse(destination_, problem.value());
  committed_ = true;
}

}  // namespace treadle::compiler
