#include "runtime/drivers/cpu/allowance.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/error.h"
#include "support/platform.h"

namespace treadle::runtime::cpu {
namespace {

// Each of these files is missing on some systems.
std::string text_of(const Path& path) {
  try {
    return read_file(path);
  } catch (const Error&) {
    return "";
  }
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

// Empty for "max" and "-1", which both mean that there is no limit.
std::optional<uint64_t> leading_number(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::optional<uint64_t> number_in(const Path& path) { return leading_number(text_of(path)); }

std::optional<uint64_t> field_of(std::string_view text, std::string_view name) {
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with(cat(name, ' '))) return leading_number(line.substr(name.size()));
  }
  return std::nullopt;
}

// The process's groups for `controller`, in both versions, and all groups above them, whose limits also hold.
std::vector<Path> control_groups(const Path& root, const std::string& controller) {
  std::vector<Path> folders;
  for (const std::string& line : split(text_of(root / "proc/self/cgroup"), '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const std::vector<std::string> controllers = split(fields[1], ',');
    if (!controllers.empty() && std::ranges::count(controllers, controller) == 0) continue;
    Path folder = root / "sys/fs/cgroup" / fields[1];
    folders.push_back(folder);
    for (const Path& step : Path(line.substr(fields[0].size() + fields[1].size() + 2)).relative_path()) {
      folder /= step;
      folders.push_back(folder);
    }
  }
  return folders;
}

// In whole processors. It rounds down, since a throttled thread stalls all the others.
std::optional<uint64_t> quota_of(const Path& group) {
  const std::vector<std::string> both = split(text_of(group / "cpu.max"), ' ');
  const auto quota = both.size() == 2 ? leading_number(both[0]) : number_in(group / "cpu.cfs_quota_us");
  const auto period = both.size() == 2 ? leading_number(both[1]) : number_in(group / "cpu.cfs_period_us");
  if (!quota || !period || *period == 0) return std::nullopt;
  return *quota / *period;
}

std::optional<uint64_t> room_in(const Path& group) {
  const std::optional<uint64_t> version_1_limit = number_in(group / "memory.limit_in_bytes");
  const std::optional<uint64_t> limit = version_1_limit ? version_1_limit : number_in(group / "memory.max");
  if (!limit) return std::nullopt;
  uint64_t used = number_in(group / (version_1_limit ? "memory.usage_in_bytes" : "memory.current")).value_or(0);
  // Cached files count as used, but give way.
  const std::string statistics = text_of(group / "memory.stat");
  for (const char* cached : {"active_file", "inactive_file"}) {
    used -= std::min(used, field_of(statistics, cat(version_1_limit ? "total_" : "", cached)).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

}  // namespace

int useful_threads(std::span<const int> processors, const Path& root) {
  std::set<uint64_t> cores;  // each known by its first logical processor
  for (const int processor : processors) {
    const Path siblings = root / cat("sys/devices/system/cpu/cpu", processor, "/topology/thread_siblings_list");
    cores.insert(number_in(siblings).value_or(processor));
  }
  uint64_t threads = cores.size();
  for (const Path& group : control_groups(root, "cpu")) threads = std::min(threads, quota_of(group).value_or(threads));
  return std::max(static_cast<int>(threads), 1);
}

uint64_t free_memory(const Path& root) {
  const std::optional<uint64_t> kibibytes = field_of(text_of(root / "proc/meminfo"), "MemAvailable:");
  uint64_t bytes = kibibytes ? *kibibytes * 1024 : platform::unused_memory();
  for (const Path& group : control_groups(root, "memory")) bytes = std::min(bytes, room_in(group).value_or(bytes));
  return bytes;
}

}  // namespace treadle::runtime::cpu
