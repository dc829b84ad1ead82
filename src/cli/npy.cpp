#include "cli/npy.h"

#include "support/text.h"

namespace treadle::cli {

void write_npy(const Path& path, std::span<const float> values, size_t columns) {
  // Version 1.0: a magic string, the length of the rest, and a Python dict padded so that the data is aligned.
  constexpr size_t kHeaderBytes = 128;
  constexpr size_t kPreambleBytes = 10;
  std::string header =
      cat("\x93NUMPY", '\1', '\0', static_cast<char>(kHeaderBytes - kPreambleBytes), '\0',
          "{'descr': '<f4', 'fortran_order': False, 'shape': (", values.size() / columns, ", ", columns, ")}");
  header.resize(kHeaderBytes, ' ');
  header.back() = '\n';

  OutputFile file(path);
  file.append(std::as_bytes(std::span(header)));
  file.append(std::as_bytes(values));
  file.commit();
}

}  // namespace treadle::cli
