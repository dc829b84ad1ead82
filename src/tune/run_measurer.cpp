#include "tune/run_measurer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "support/error.h"

namespace treadle::tune {
namespace {

// The program, the Python extension, or libtreadle_lang.
Path file_of_this_code() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&file_of_this_code), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  if (object != nullptr && object->l_name[0] != '\0') return object->l_name;
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace

void run_measurer(const Path& folder, const std::string& device, int threads, const Stop& stop) {
  const Path here = file_of_this_code().parent_path();
  // A library's programs are in its prefix's bin.
  const bool is_beside =
      access((here / "treadle-measure").c_str(), F_OK) == 0 || !here.filename().native().starts_with("lib");
  const Path program = (is_beside ? here : here / "../bin") / "treadle-measure";
  if (access(program.c_str(), X_OK) != 0) fail(program, ": ", std::strerror(errno), ". Install it beside treadle.");
  const Path log = folder / "log";
  const std::string thread_count = cat(threads);

  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: ", std::strerror(errno));
  if (child == 0) {
    // In a group of its own, so that Ctrl-C does not look like a candidate's crash.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execl(program.c_str(), program.c_str(), folder.c_str(), "--device", device.c_str(), "--threads",
          thread_count.c_str(), nullptr);
    _exit(1);
  }
  setpgid(child, child);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stop()) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
  constexpr std::string_view kMark = "error: ";
  const std::string said = read_file(log);
  const size_t mark = said.rfind(kMark);
  if (mark == std::string::npos) fail(program, ": it ended early and gave no cause");
  fail("measuring: ", said.substr(mark + kMark.size(), said.find_last_not_of('\n') + 1 - mark - kMark.size()));
}

}  // namespace treadle::tune
