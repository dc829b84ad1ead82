// Chats with a package, a line at a time. As in an app with a window, each reply is made on a thread of its own, and
// the main thread stays free to cancel it: here, after a minute.
#include <chrono>
#include <future>
#include <iostream>
#include <string>
#include <treadle/runtime.hpp>

int main(int count, char** arguments) try {
  if (count != 2) {
    std::cerr << "usage: " << arguments[0] << " PACKAGE\n";
    return 2;
  }
  treadle::Model model(arguments[1]);
  treadle::Chat chat(model);
  std::cerr << "On " << model.device() << ", with room for " << model.context() << " tokens\n";

  const auto show = [](std::string_view text) { return static_cast<bool>(std::cout << text << std::flush); };
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    treadle::Cancellation cancellation;
    treadle_generate_options options = model.defaults();
    options.cancellation = cancellation.get();

    auto reply = std::async(std::launch::async, [&] { return chat.send(line, show, &options); });
    if (reply.wait_for(std::chrono::minutes(1)) == std::future_status::timeout) cancellation.cancel();
    if (reply.get().finish_reason != TREADLE_FINISH_STOP) std::cerr << " [cut short]";
    std::cout << '\n';
  }
} catch (const treadle::Failure& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
