#include "serve/service.h"

#include <gmock/gmock.h>

#include <future>
#include <semaphore>

#include "runtime/llm/toy_fixture.h"

namespace treadle::serve {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr std::string_view kStream = R"({"prompt": "abc", "max_tokens": 20, "temperature": 0, "stream": true})";

class ServiceTest : public runtime::ToyFixture {
 protected:
  void start() {
    load({}, toy::tokenizer());
    service.emplace(*engine, ServiceOptions{"toy"});
  }

  // Calls `action` on the engine's thread, in the third decode.
  void at_third_step(const std::function<void()>& action) {
    device.on_launch = [action, steps = 0](const std::string& entry, int64_t) mutable {
      if (entry == "toy_store_decode" && ++steps == 3) action();
    };
  }

  // Returns the status, as HTTP would give it.
  int read_all(Reply& reply) {
    try {
      while (!reply.ended()) {
        for (const std::string& chunk : reply.read(1s)) chunks.push_back(chunk);
      }
      return 200;
    } catch (const ApiError& error) {
      EXPECT_TRUE(reply.ended());
      return error.status();
    }
  }

  std::vector<std::string> chunks;
  std::optional<Service> service;
};

TEST_F(ServiceTest, AListenerNeedsNoTimedWait) {
  start();
  std::counting_semaphore<> ready(0);
  const auto reply = service->submit(Route::kCompletion, kStream);
  reply->on_ready([&ready] { ready.release(); });
  size_t count = 0;
  while (!reply->ended()) {
    ASSERT_TRUE(ready.try_acquire_for(60s));
    count += reply->read(0ms).size();
  }
  EXPECT_EQ(count, 21);
  EXPECT_TRUE(service->idle());
}

TEST_F(ServiceTest, CancellingWakesTheReaderAndFreesThePages) {
  std::promise<void> cancelled;
  at_third_step([&] { cancelled.get_future().wait(); });
  start();
  const auto reply = service->submit(Route::kCompletion, R"({"prompt": "abc", "max_tokens": 200})");
  auto reading = std::async(std::launch::async, [&] { return reply->read(1h); });
  reply->cancel();
  EXPECT_TRUE(reading.get().empty());
  EXPECT_TRUE(reply->ended());
  cancelled.set_value();
  while (!service->idle()) std::this_thread::yield();
  EXPECT_THAT(service->metrics(), HasSubstr("\ntreadle_requests_cancelled_total 1\n"));
  EXPECT_TRUE(all_pages_free());
}

TEST_F(ServiceTest, BrokenLogitsFailOnlyTheirRequest) {
  start();
  const auto broken = service->submit(Route::kCompletion, cat(R"({"prompt": [97, )", toy::kPoison, "]}"));
  const auto sound = service->submit(Route::kCompletion, kStream);
  EXPECT_EQ(read_all(*broken), 500);
  EXPECT_EQ(read_all(*sound), 200);
  EXPECT_FALSE(service->failure());
}

TEST_F(ServiceTest, ALostDeviceEndsEveryRequestAfterWhatItHadMade) {
  at_third_step([this] { device.lost = true; });
  start();
  const auto reply = service->submit(Route::kCompletion, kStream);
  while (!service->idle()) std::this_thread::yield();
  EXPECT_THAT(service->failure().value_or(""), HasSubstr("device was lost"));
  EXPECT_ERROR(service->submit(Route::kCompletion, kStream), "device was lost");
  service.reset();
  EXPECT_EQ(read_all(*reply), 500);
  EXPECT_GE(chunks.size(), 3);
  EXPECT_TRUE(all_pages_free());
}

TEST_F(ServiceTest, AStoppedServiceRefusesRequests) {
  start();
  service->stop();
  EXPECT_ERROR(service->submit(Route::kCompletion, kStream), "stopping");
  EXPECT_FALSE(service->failure());
}

}  // namespace
}  // namespace treadle::serve
