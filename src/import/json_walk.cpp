#include "import/json_walk.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "import/file_checks.h"
#include "support/error.h"

namespace treadle::import {
namespace {

constexpr size_t kMaxDepth = 64;

// Takes nlohmann's SAX events.
class Walker {
 public:
  Walker(std::string_view source, const std::function<void(const JsonLeaf&)>& visit) : source_(source), visit_(visit) {}

  bool null() { return leaf({}); }
  bool boolean(bool /*value*/) { return leaf({}); }
  bool number_integer(int64_t /*negative*/) { return leaf({}); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return leaf({}); }
  bool binary(Json::binary_t& /*value*/) { return leaf({}); }
  bool number_unsigned(uint64_t value) { return value > INT64_MAX ? leaf({}) : leaf({.count = value}); }
  bool string(std::string& text) { return leaf({.text = text}); }
  bool start_object(size_t /*size*/) { return open(std::nullopt); }
  bool start_array(size_t /*size*/) { return open(0); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    path_.back() = name;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();
    fail(source_, ": not valid JSON: ", printable(message.substr(message.find("] ") + 2)));
  }

 private:
  void name_element() {
    if (!next_index_.empty() && next_index_.back()) path_.back() = std::to_string((*next_index_.back())++);
  }

  bool leaf(JsonLeaf value) {
    name_element();
    value.path = path_;
    visit_(value);
    return true;
  }

  bool open(std::optional<size_t> first_index) {
    if (path_.size() == kMaxDepth) fail(source_, ": JSON is nested deeper than ", kMaxDepth);
    name_element();
    path_.emplace_back();
    next_index_.push_back(first_index);
    return true;
  }

  bool close() {
    path_.pop_back();
    next_index_.pop_back();
    return true;
  }

  std::string_view source_;
  const std::function<void(const JsonLeaf&)>& visit_;
  std::vector<std::string> path_;
  std::vector<std::optional<size_t>> next_index_;  // by depth; nothing for an object
};

}  // namespace

void walk_json(std::string_view text, std::string_view source, const std::function<void(const JsonLeaf&)>& visit) {
  Walker walker(source, visit);
  Json::sax_parse(text, &walker);
}

}  // namespace treadle::import
