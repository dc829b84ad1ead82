#include "cli/child_process.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "support/error.h"

namespace treadle::cli {
namespace {

// The first byte that the child sends.
constexpr char kResult = 'r';
constexpr char kError = 'e';

[[noreturn]] void be_child(const std::function<std::string()>& work, unsigned limit_seconds, int pipe) {
  alarm(limit_seconds);
  const rlimit no_core_file{};
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // what a driver prints is no part of the results
  std::string message;
  try {
    message = kResult + work();
  } catch (const std::exception& error) {
    message = cat(kError, error.what());
  }
  std::FILE* parent = fdopen(pipe, "w");
  const bool sent = parent != nullptr && std::fwrite(message.data(), 1, message.size(), parent) == message.size() &&
                    std::fclose(parent) == 0;
  _exit(sent ? 0 : 1);
}

std::string read_to_end(int pipe) {
  std::string text;
  std::array<char, 4096> part{};
  for (ssize_t size = 0; (size = read(pipe, part.data(), part.size())) != 0;) {
    if (size < 0 && errno != EINTR) break;
    if (size > 0) text.append(part.data(), size);
  }
  return text;
}

}  // namespace

std::string run_in_child_process(const std::function<std::string()>& work, unsigned limit_seconds) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail("cannot make a pipe: ", std::strerror(errno));
  const pid_t child = fork();
  if (child == 0) be_child(work, limit_seconds, ends[1]);
  const int cause = errno;
  close(ends[1]);
  const std::string message = read_to_end(ends[0]);
  close(ends[0]);
  if (child < 0) fail("cannot start a process: ", std::strerror(cause));

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (WIFSIGNALED(status)) {
    if (WTERMSIG(status) == SIGALRM) fail("it did not finish in ", limit_seconds, " seconds");
    fail("it crashed (", strsignal(WTERMSIG(status)), ')');
  }
  if (WEXITSTATUS(status) != 0 || message.empty()) fail("it exited early, with status ", WEXITSTATUS(status));
  if (message[0] == kError) fail(message.substr(1));
  return message.substr(1);
}

}  // namespace treadle::cli
