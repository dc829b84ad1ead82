// Who may use the server. A browser will carry any site's requests to a port on its own machine, so listening on the
// loopback address is not enough.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace treadle::serve {

// Each check throws ApiError.
struct Access {
  // A site can point its own name at 127.0.0.1, and is then no longer another origin. A key stops that too.
  void check_host(std::string_view host) const;
  // Returns whether the page is of another origin, and so needs to be told that it may read the response.
  bool check_origin(std::string_view origin, std::string_view host) const;
  void check_key(std::string_view authorization) const;

  bool on_loopback = true;
  std::string api_key;               // empty: none is needed
  std::vector<std::string> origins;  // in lower case: "https://example.com", or "*"
};

// Refuses what an HTML form could send. Old browsers do not say where a form came from.
void check_content_type(std::string_view type);
// Takes a name or an address, with no port.
bool is_loopback(std::string_view host);

}  // namespace treadle::serve
