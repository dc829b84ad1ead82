#pragma once

#include <optional>
#include <vector>

#include "runtime/llm/engine.h"
#include "runtime/llm/toy/fake_device.h"
#include "runtime/llm/toy/toy_package.h"
#include "support/testing.h"

namespace treadle::runtime {

template <typename T>
std::vector<T> copy_of(std::span<const T> items) {
  return {items.begin(), items.end()};
}

inline GenerateOptions greedy(int max_tokens) { return {.sampling = {.temperature = 0}, .max_tokens = max_tokens}; }

class ToyFixture : public ::testing::Test {
 protected:
  void load(const ModelOptions& options = {}, std::optional<Tokenizer> tokenizer = {}) {
    model.emplace(device, blueprint.write(folder.path()), options);
    engine.emplace(*model, std::move(tokenizer));
  }

  void drain() {
    for (int steps = 0; !engine->idle(); ++steps) {
      ASSERT_LT(steps, 10000);
      engine->step();
    }
  }

  // From now on, notes the size of each prefill and each decode.
  void watch() {
    device.on_launch = [this](const std::string& entry, int64_t groups) {
      if (entry == "toy_attend_prefill") chunks.push_back(static_cast<int>(groups));
      if (entry == "toy_store_decode") batches.push_back(static_cast<int>(groups));
    };
  }

  bool all_pages_free() { return model->cache().free_pages() == model->cache().pages(); }

  test::ScratchFolder folder;
  toy::Blueprint blueprint = toy::blueprint();
  toy::FakeDevice device;
  std::optional<Model> model;
  std::optional<Model> draft;
  std::optional<Engine> engine;
  std::vector<int> chunks;
  std::vector<int> batches;
};

}  // namespace treadle::runtime
