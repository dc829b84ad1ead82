// The service over HTTP. Each connection has a thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "serve/service.h"

namespace treadle::serve {

inline constexpr size_t kMaxBodyBytes = size_t{8} << 20U;

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any that is free
  std::string api_key;
  std::vector<std::string> origins;  // whose pages may use it, in lower case; "*" for all
  int max_connections = 1000;        // more wait to be accepted
};

// Throws the cause if the server could not listen there now.
void check_address(const ServerOptions& options);

// Listens from its construction. The service outlives it.
class Server {
 public:
  Server(Service& service, const ServerOptions& options);
  // Closes, and waits for every connection to end.
  ~Server();

  std::string url() const;
  // Takes no more connections. Responses under way go on.
  void close();
  // Whether it has closed, and its last connection has ended, within this time.
  bool wait(std::chrono::milliseconds timeout) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle::serve
