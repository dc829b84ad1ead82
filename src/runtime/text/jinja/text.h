#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/budget.h"

namespace treadle::jinja {

enum class Origin : uint8_t { kTemplate, kRequest };

struct Span {
  size_t begin = 0;
  size_t end = 0;
  bool operator==(const Span&) const = default;
};

// A UTF-8 string that knows which of its bytes came from the request. Offsets count bytes.
//
// It is a window on a shared buffer, so copies and slices are free. Appending extends the buffer in place when the
// window reaches its end, which keeps `ns.text = ns.text + more` linear. Only a buffer made by appending ever grows, so
// the constants of a parsed template can be shared among threads.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate);

  // Appending to this text, or to a copy or slice of it, ends the view.
  std::string_view view() const;
  size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }
  Text slice(size_t begin, size_t end) const;
  Text slice(size_t begin) const { return slice(begin, size()); }

  Origin origin_at(size_t offset) const;
  // Sorted, and no two touch.
  std::vector<Span> request_spans() const;

  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append_copies(const Text& other, int64_t count);

  // Counts what appending has allocated since the last call.
  void charge(Budget& budget) const;

 private:
  struct Buffer;
  void prepare_to_grow(size_t added);

  std::shared_ptr<Buffer> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace treadle::jinja
