#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "import/checkpoint.h"
#include "import/file_checks.h"
#include "support/error.h"

namespace treadle::import {
namespace {

const Json* find(const Json* values, std::string_view key) {
  if (values == nullptr) return nullptr;
  const auto found = values->find(key);
  return found == values->end() || found->is_null() ? nullptr : &*found;
}

// A GGUF's strings need not be valid UTF-8.
std::string show(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

[[noreturn]] void refuse(const Config& config, std::string_view key, const Json& value, std::string_view expected) {
  fail(config.source(), ": ", key, " is ", printable(show(value)), ", but must be ", expected);
}

template <typename T>
T require(const Config& config, std::string_view key, std::optional<T> fallback) {
  if (!fallback) fail(config.source(), ": ", key, " is missing, and the model needs it");
  return std::move(*fallback);
}

template <typename T>
std::vector<T> list(const Config& config, std::string_view key, const Json* value, bool (Json::*fits)() const noexcept,
                    std::string_view expected) {
  if (value == nullptr) return {};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), std::mem_fn(fits))) {
    refuse(config, key, *value, expected);
  }
  return value->get<std::vector<T>>();
}

}  // namespace

Config::Config(const Json& values, std::string source)
    : values_(std::make_shared<const Json>(values)), source_(std::move(source)) {}

bool Config::has(std::string_view key) const { return find(values_.get(), key) != nullptr; }

int64_t Config::size(std::string_view key, std::optional<int64_t> fallback) const {
  const Json* value = find(values_.get(), key);
  if (value == nullptr) return require(*this, key, fallback);
  // Some tools write 4096.0.
  const double size = value->is_number() ? value->get<double>() : 0;
  if (size < 1 || size > INT32_MAX || size != std::floor(size)) {
    refuse(*this, key, *value, "a whole number from 1 to 2147483647");
  }
  return static_cast<int64_t>(size);
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  const Json* value = find(values_.get(), key);
  if (value == nullptr) return require(*this, key, fallback);
  if (!value->is_number() || !std::isfinite(value->get<double>())) refuse(*this, key, *value, "a finite number");
  return value->get<double>();
}

bool Config::flag(std::string_view key, bool fallback) const {
  const Json* value = find(values_.get(), key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(*this, key, *value, "true or false");
  return value->get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  const Json* value = find(values_.get(), key);
  if (value == nullptr) return require(*this, key, std::move(fallback));
  if (!value->is_string()) refuse(*this, key, *value, "a string");
  return value->get<std::string>();
}

std::vector<double> Config::numbers(std::string_view key) const {
  return list<double>(*this, key, find(values_.get(), key), &Json::is_number, "a list of numbers");
}

std::vector<std::string> Config::texts(std::string_view key) const {
  return list<std::string>(*this, key, find(values_.get(), key), &Json::is_string, "a list of strings");
}

Config Config::with_defaults(std::string_view json) const {
  Json values = parse_json(json, "defaults");
  if (values_) values.update(*values_);
  return {values, source_};
}

Config Config::section(std::string_view key) const {
  const Json* value = find(values_.get(), key);
  if (value != nullptr && !value->is_object()) refuse(*this, key, *value, "an object");
  return {value == nullptr ? Json::object() : *value, cat(source_, ": ", key)};
}

std::string Config::dump() const { return values_ ? show(*values_) : "{}"; }

}  // namespace treadle::import
