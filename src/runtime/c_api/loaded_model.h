// What stands behind a treadle_model.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/c_api/loaded_graph.h"
#include "runtime/llm/engine.h"
#include "treadle/runtime.h"

namespace treadle::runtime::c_api {

// In the order of LoadedModel::ports.
enum LanguagePort : uint8_t { kTokens, kLogits, kNextLogits };

// A model and its chats share this, so that they can be freed in any order.
struct LoadedModel {
  LoadedModel(const Package& package, const treadle_model_options& options);

  std::unique_ptr<Device> device;
  std::string device_id;
  Model model;
  Engine engine;
  std::array<int64_t, 2> extents;  // the ports' shapes point into it
  std::vector<treadle_port> ports;
  // Recursive, so that a call from a callback gets an error and not a deadlock.
  std::recursive_timed_mutex mutex;
};

using Turn = std::unique_lock<std::recursive_timed_mutex>;

// Both wait until no other call runs the model. The turn is false if the cancellation came first.
Turn wait_for(std::recursive_timed_mutex& mutex, const treadle_cancellation* cancellation);
Turn take_turn(LoadedModel& loaded, const treadle_cancellation* cancellation = nullptr);

}  // namespace treadle::runtime::c_api

// It holds one of the two.
struct treadle_model {
  std::shared_ptr<treadle::runtime::c_api::LoadedModel> loaded;
  std::unique_ptr<treadle::runtime::c_api::LoadedGraph> graph;

  // Refuses a graph.
  treadle::runtime::c_api::LoadedModel& language() const;
};
