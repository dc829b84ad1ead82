// Reading and writing files. Every failure throws an Error that names the file and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace treadle {

using Path = std::filesystem::path;

std::string read_file(const Path& path);
// As read_file, but drops a byte-order mark and turns UTF-16 into UTF-8.
std::string read_text(const Path& path);
// Readers see the old file or the whole new one, never a part.
void write_file(const Path& path, std::string_view bytes);

class InputFile {
 public:
  explicit InputFile(const Path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  uint64_t size() const { return size_; }
  // Fills all of `into`, or throws that the file is cut short. Safe from several threads.
  void read(uint64_t offset, std::span<std::byte> into) const;

 private:
  Path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

// Writes beside `path`. The file takes that name at commit(), and is removed if that is never reached.
class OutputFile {
 public:
  explicit OutputFile(const Path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  void commit();

 private:
  Path path_;
  Path draft_;
  int descriptor_;
  uint64_t size_ = 0;
};

}  // namespace treadle
