// Writes small weight files, sound or not.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/arithmetic.h"
#include "support/text.h"

namespace treadle::test {

template <typename... Values>
std::string raw(const Values&... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof(values)) + ...);
}

inline std::string safetensors(const std::string& header, size_t data_bytes) {
  return raw(uint64_t{header.size()}) + header + std::string(data_bytes, '\0');
}

// Each tensor is f16 [2, 3].
inline std::string safetensors_of(const std::vector<std::string>& names) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  size_t end = 0;
  for (const std::string& name : names) {
    header += cat(", \"", name, R"(": {"dtype": "F16", "shape": [2, 3], "data_offsets": [)", end, ", ", end + 12, "]}");
    end += 12;
  }
  return safetensors(header + "}  ", end);
}

inline std::string gguf_string(const std::string& text) { return raw(uint64_t{text.size()}) + text; }

struct GgufBuilder {
  uint32_t version = 3;
  int64_t alignment = 32;
  std::map<std::string, std::string> values;  // each a type and its bytes
  uint64_t tensor_count = 0;
  std::string table;
  std::string data;

  void integer(const std::string& key, uint32_t value) { values[key] = raw(4U, value); }
  void number(const std::string& key, float value) { values[key] = raw(6U, value); }
  void text(const std::string& key, const std::string& value) { values[key] = raw(8U) + gguf_string(value); }

  void texts(const std::string& key, const std::vector<std::string>& items) {
    std::string& value = values[key] = raw(9U, 8U, uint64_t{items.size()});
    for (const std::string& item : items) value += gguf_string(item);
  }

  // `extents` are in the file's order, innermost first.
  void tensor(const std::string& name, const std::vector<uint64_t>& extents = {1}, uint32_t type = 0,
              const std::string& bytes = raw(0.0F)) {
    table += gguf_string(name) + raw(static_cast<uint32_t>(extents.size()));
    for (const uint64_t extent : extents) table += raw(extent);
    data = padded(data);
    table += raw(type, uint64_t{data.size()});
    data += bytes;
    ++tensor_count;
  }

  std::string bytes() const {
    std::string header = "GGUF" + raw(version, tensor_count, uint64_t{values.size()});
    for (const auto& [key, value] : values) header += gguf_string(key) + value;
    return padded(header + table) + data;
  }

  std::string padded(std::string text) const {
    text.resize(round_up(std::ssize(text), alignment));
    return text;
  }
};

}  // namespace treadle::test
