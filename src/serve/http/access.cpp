#include "serve/http/access.h"

#include <algorithm>

#include "serve/api_error.h"

namespace treadle::serve {
namespace {

bool is_ipv4(std::string_view host) { return host.find_first_not_of("0123456789.") == std::string_view::npos; }

std::string_view without_port(std::string_view host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

std::string_view without_scheme(std::string_view origin) {
  const size_t end = origin.find("://");
  return end == std::string_view::npos ? std::string_view() : origin.substr(end + 3);
}

// Takes as long wherever the first difference lies.
bool equal_in_constant_time(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string name = lowercase(host);
  return name == "localhost" || name.ends_with(".localhost") || name == "::1" ||
         (name.starts_with("127.") && is_ipv4(name));
}

void Access::check_host(std::string_view host) const {
  const std::string name = lowercase(without_port(host));
  if (!on_loopback || !api_key.empty() || is_loopback(name) || is_ipv4(name) || host.starts_with('[')) return;
  const auto names_it = [&](std::string_view origin) {
    return origin == "*" || without_port(without_scheme(origin)) == name;
  };
  if (std::ranges::any_of(origins, names_it)) return;
  throw ApiError(403,
                 cat("the host '", name, "' is not this machine's loopback name; behind a proxy, start the server ",
                     "with --api-key, or with --allow-origin for that name"),
                 {}, "host_not_allowed");
}

bool Access::check_origin(std::string_view origin, std::string_view host) const {
  const std::string given = lowercase(origin);
  if (given.empty() || (!host.empty() && without_scheme(given) == lowercase(host))) return false;
  if (std::ranges::count(origins, given) > 0 || std::ranges::count(origins, "*") > 0) return true;
  throw ApiError(403, cat("pages from '", given, "' may not use this server; start it with --allow-origin to let them"),
                 {}, "origin_not_allowed");
}

void Access::check_key(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (api_key.empty()) return;
  if (lowercase(authorization.substr(0, kScheme.size())) != kScheme) {
    throw ApiError(401, "this server needs an API key; send it as `Authorization: Bearer KEY`", {}, "invalid_api_key");
  }
  if (!equal_in_constant_time(authorization.substr(kScheme.size()), api_key)) {
    throw ApiError(401, "the API key is wrong", {}, "invalid_api_key");
  }
}

void check_content_type(std::string_view type) {
  const std::string name = lowercase(type.substr(0, type.find_first_of("; ")));
  // The last is what `curl -d` sends. A form of that type escapes its braces, and so is never JSON.
  if (name == "application/json" || name.empty() || name == "application/x-www-form-urlencoded") return;
  throw ApiError(415, cat("the Content-Type is '", name, "', but must be application/json"));
}

}  // namespace treadle::serve
