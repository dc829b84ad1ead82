#include "runtime/text/jinja/text.h"

#include <algorithm>

namespace treadle::jinja {

struct Text::Buffer {
  std::string bytes;
  std::vector<Span> spans;
  bool growable = false;
  Lease lease;

  size_t footprint() const { return sizeof(Buffer) + bytes.size() + spans.size() * sizeof(Span); }

  size_t first_span_past(size_t offset) const {
    return std::ranges::upper_bound(spans, offset, {}, &Span::end) - spans.begin();
  }

  void mark(size_t begin, size_t end) {
    if (!spans.empty() && spans.back().end == begin) {
      spans.back().end = end;
    } else {
      spans.push_back({begin, end});
    }
  }

  // `source` may be this buffer.
  void copy(const Buffer& source, size_t begin, size_t end) {
    const size_t at = bytes.size();
    bytes.append(source.bytes, begin, end - begin);
    for (size_t i = source.first_span_past(begin); i < source.spans.size() && source.spans[i].begin < end; ++i) {
      const Span span = source.spans[i];
      mark(at + std::max(span.begin, begin) - begin, at + std::min(span.end, end) - begin);
      check_text_size(footprint());
    }
  }
};

Text::Text(std::string_view bytes, Origin origin) : end_(bytes.size()) {
  if (bytes.empty()) return;
  buffer_ = std::make_shared<Buffer>();
  buffer_->bytes = bytes;
  if (origin == Origin::kRequest) buffer_->mark(0, end_);
}

std::string_view Text::view() const { return empty() ? "" : std::string_view(buffer_->bytes.data() + begin_, size()); }

Text Text::slice(size_t begin, size_t end) const {
  if (begin >= end) return {};
  Text part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

Origin Text::origin_at(size_t offset) const {
  const size_t i = buffer_->first_span_past(begin_ + offset);
  const bool marked = i < buffer_->spans.size() && buffer_->spans[i].begin <= begin_ + offset;
  return marked ? Origin::kRequest : Origin::kTemplate;
}

std::vector<Span> Text::request_spans() const {
  std::vector<Span> clipped;
  if (empty()) return clipped;
  const std::vector<Span>& spans = buffer_->spans;
  for (size_t i = buffer_->first_span_past(begin_); i < spans.size() && spans[i].begin < end_; ++i) {
    clipped.push_back({std::max(spans[i].begin, begin_) - begin_, std::min(spans[i].end, end_) - begin_});
  }
  return clipped;
}

void Text::prepare_to_grow(size_t added) {
  if (!buffer_ || !buffer_->growable || end_ != buffer_->bytes.size() || begin_ != 0) {
    check_text_size(size() + added);
    auto own = std::make_shared<Buffer>();
    own->growable = true;
    own->bytes.reserve(size() + added);
    if (!empty()) own->copy(*buffer_, begin_, end_);
    buffer_ = std::move(own);
    end_ = size();
    begin_ = 0;
  }
  check_text_size(buffer_->footprint() + added);
}

void Text::append(const Text& other, size_t begin, size_t end) {
  if (begin >= end) return;
  prepare_to_grow(end - begin);
  buffer_->copy(*other.buffer_, other.begin_ + begin, other.begin_ + end);
  end_ = buffer_->bytes.size();
}

void Text::append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  prepare_to_grow(bytes.size());
  buffer_->bytes.append(bytes);
  if (origin == Origin::kRequest) buffer_->mark(end_, end_ + bytes.size());
  end_ += bytes.size();
}

void Text::append_copies(const Text& other, int64_t count) {
  if (count <= 0 || other.empty()) return;
  const size_t total = other.size() * std::min(static_cast<size_t>(count), kMaxTextBytes + 1);
  prepare_to_grow(total);
  const size_t start = size();
  append(other);
  while (size() < start + total) append(*this, start, std::min(size(), 2 * start + total - size()));
}

void Text::charge(Budget& budget) const {
  if (buffer_ && buffer_->growable) buffer_->lease.grow_to(buffer_->footprint(), budget);
}

}  // namespace treadle::jinja
