#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "runtime/llm/chat.h"
#include "runtime/llm/engine.h"
#include "support/error.h"
#include "treadle/runtime.h"

namespace treadle::runtime {
namespace {

// A model and its chats share this, so that they can be freed in any order.
struct LoadedModel {
  LoadedModel(const Package& package, const treadle_model_options& options)
      : device(open_device_for(package, options.device != nullptr ? options.device : "auto",
                               {.threads = options.threads})),
        device_id(device->info().id()),
        model(*device, package, {.context = options.context}),
        engine(model, load_tokenizer(package)) {}

  std::unique_ptr<Device> device;
  std::string device_id;
  Model model;
  Engine engine;
  // Recursive, so that a call from a callback gets an error and not a deadlock.
  std::recursive_mutex mutex;
};

class InvalidArgument : public Error {
 public:
  using Error::Error;
};

// Of fixed size, so that reporting a failure cannot fail.
thread_local std::array<char, 2048> last_error;

treadle_status report(treadle_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

template <typename Action>
treadle_status guarded(const Action& action) noexcept {
  try {
    action();
    return TREADLE_OK;
  } catch (const InvalidArgument& error) {
    return report(TREADLE_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return report(TREADLE_FAILED, "out of memory");
  } catch (const std::exception& error) {
    return report(TREADLE_FAILED, error.what());
  } catch (...) {
    return report(TREADLE_FAILED, "a callback threw an exception");
  }
}

void require(bool given, std::string_view name) {
  if (!given) throw InvalidArgument(cat(name, " must not be NULL"));
}

std::unique_lock<std::recursive_mutex> take_turn(LoadedModel& loaded) {
  std::unique_lock lock(loaded.mutex);
  if (!loaded.engine.idle()) throw InvalidArgument("a callback cannot use the model that called it; return first");
  return lock;
}

// Both structs still have their first size. Once one grows, a caller's shorter struct keeps defaults for the rest.
template <typename Options>
void check_size(const Options& options) {
  if (options.struct_size < sizeof(Options) || options.struct_size > 4096) {
    throw InvalidArgument(cat("struct_size is ", options.struct_size, "; set it to the sizeof the options"));
  }
}

template <typename Options>
Options read_options(const Options* given, Options defaults) {
  if (given == nullptr) return defaults;
  check_size(*given);
  const std::span newer = std::span(reinterpret_cast<const char*>(given), given->struct_size).subspan(sizeof(Options));
  if (std::ranges::any_of(newer, [](char byte) { return byte != 0; })) {
    throw InvalidArgument("the options set a field that Treadle " TREADLE_VERSION
                          " does not have; upgrade the library");
  }
  return *given;
}

treadle_generate_options default_options(const LoadedModel& loaded) {
  const SamplingOptions advised = advised_sampling(loaded.model.config());
  return {.struct_size = sizeof(treadle_generate_options),
          .max_tokens = -1,
          .temperature = advised.temperature,
          .top_k = advised.top_k,
          .top_p = advised.top_p,
          .min_p = advised.min_p,
          .repeat_penalty = advised.repeat_penalty,
          .seed = -1};
}

GenerateOptions generate_options(const LoadedModel& loaded, const treadle_generate_options* given,
                                 treadle_token_callback callback, void* user_data) {
  require(callback != nullptr, "callback");
  const treadle_generate_options c = read_options(given, default_options(loaded));
  GenerateOptions options{.sampling = {c.repeat_penalty, c.temperature, c.top_k, c.top_p, c.min_p}};
  try {
    check_sampling(options.sampling);
  } catch (const Error& error) {
    throw InvalidArgument(error.what());
  }
  if (c.seed >= 0) options.sampling.seed = c.seed;
  if (c.max_tokens >= 0) options.max_tokens = c.max_tokens;
  for (size_t i = 0; i < c.stop_count; ++i) {
    require(c.stop != nullptr && c.stop[i] != nullptr, "a stop string");
    options.stop.emplace_back(c.stop[i]);
  }
  const auto stopped = std::make_shared<bool>(false);
  options.on_token = [=](const TokenEvent& event) {
    const std::string text(event.text);
    *stopped = callback(user_data, event.token, text.c_str(), text.size()) != 0;
  };
  options.interrupted = [=] { return *stopped; };
  return options;
}

void give_reason(const Completion& completion, treadle_finish_reason* reason) {
  if (reason == nullptr) return;
  switch (completion.finish_reason) {
    case FinishReason::kStop: *reason = TREADLE_FINISH_STOP; break;
    case FinishReason::kLength: *reason = TREADLE_FINISH_LENGTH; break;
    case FinishReason::kCancelled: *reason = TREADLE_FINISH_CANCELLED; break;
  }
}

}  // namespace
}  // namespace treadle::runtime

using namespace treadle::runtime;

struct treadle_model {
  std::shared_ptr<LoadedModel> loaded;
};

struct treadle_chat {
  std::shared_ptr<LoadedModel> loaded;
  Chat chat;
};

const char* treadle_version() { return TREADLE_VERSION; }

const char* treadle_last_error() { return last_error.data(); }

treadle_status treadle_model_load(const char* package_folder, const treadle_model_options* options,
                                  treadle_model** model) {
  return guarded([&] {
    require(model != nullptr, "model");
    *model = nullptr;
    require(package_folder != nullptr, "package_folder");
    const treadle_model_options chosen = read_options(options, {});
    if (chosen.context < 0 || chosen.threads < 0) throw InvalidArgument("context and threads must be 0 or more");
    *model = new treadle_model{std::make_shared<LoadedModel>(open_package(package_folder), chosen)};
  });
}

void treadle_model_free(treadle_model* model) { delete model; }

const char* treadle_model_device(const treadle_model* model) {
  return model != nullptr ? model->loaded->device_id.c_str() : "";
}

int32_t treadle_model_context(const treadle_model* model) {
  return model != nullptr ? model->loaded->model.context() : 0;
}

treadle_status treadle_tokenize(const treadle_model* model, const char* text, size_t text_bytes, int add_special,
                                int32_t* tokens, size_t capacity, size_t* count) {
  const treadle_status status = guarded([&] {
    require(model != nullptr, "model");
    require(text != nullptr || text_bytes == 0, "text");
    require(tokens != nullptr || capacity == 0, "tokens");
    require(count != nullptr, "count");
    const std::optional<Tokenizer>& tokenizer = model->loaded->engine.tokenizer();
    if (!tokenizer) treadle::fail("this package has no tokenizer; generate from token ids instead");
    const std::vector<Token> found = tokenizer->encode({text, text_bytes}, {.add_special = add_special != 0});
    *count = found.size();
    if (found.size() <= capacity) std::ranges::copy(found, tokens);
  });
  if (status != TREADLE_OK || *count <= capacity) return status;
  return report(TREADLE_BUFFER_TOO_SMALL, "the text has more tokens than capacity; make room for *count of them");
}

treadle_status treadle_generate_defaults(const treadle_model* model, treadle_generate_options* options) {
  return guarded([&] {
    require(model != nullptr, "model");
    require(options != nullptr, "options");
    check_size(*options);
    const size_t size = options->struct_size;
    std::memset(options, 0, size);
    *options = default_options(*model->loaded);
    options->struct_size = size;
  });
}

treadle_status treadle_generate(treadle_model* model, const int32_t* prompt, size_t prompt_tokens,
                                const treadle_generate_options* options, treadle_token_callback callback,
                                void* user_data, treadle_finish_reason* finish_reason) {
  return guarded([&] {
    require(model != nullptr, "model");
    require(prompt != nullptr || prompt_tokens == 0, "prompt");
    LoadedModel& loaded = *model->loaded;
    const auto turn = take_turn(loaded);
    give_reason(loaded.engine.generate({.prompt = std::vector<Token>(prompt, prompt + prompt_tokens),
                                        .options = generate_options(loaded, options, callback, user_data)}),
                finish_reason);
  });
}

treadle_status treadle_chat_create(treadle_model* model, const char* system, treadle_chat** chat) {
  return guarded([&] {
    require(chat != nullptr, "chat");
    *chat = nullptr;
    require(model != nullptr, "model");
    const std::scoped_lock lock(model->loaded->mutex);
    *chat = new treadle_chat{model->loaded, Chat(model->loaded->engine, system != nullptr ? system : "")};
  });
}

void treadle_chat_free(treadle_chat* chat) {
  if (chat == nullptr) return;
  const std::shared_ptr<LoadedModel> loaded = chat->loaded;  // keeps the mutex alive
  const std::scoped_lock lock(loaded->mutex);
  delete chat;
}

treadle_status treadle_chat_send(treadle_chat* chat, const char* message, size_t message_bytes,
                                 const treadle_generate_options* options, treadle_token_callback callback,
                                 void* user_data, treadle_finish_reason* finish_reason) {
  return guarded([&] {
    require(chat != nullptr, "chat");
    require(message != nullptr || message_bytes == 0, "message");
    const auto turn = take_turn(*chat->loaded);
    give_reason(
        chat->chat.reply({message, message_bytes}, generate_options(*chat->loaded, options, callback, user_data)),
        finish_reason);
  });
}

int32_t treadle_chat_dropped_turns(const treadle_chat* chat) {
  if (chat == nullptr) return 0;
  const std::scoped_lock lock(chat->loaded->mutex);
  return chat->chat.stats().dropped_turns;
}

treadle_status treadle_chat_reset(treadle_chat* chat) {
  return guarded([&] {
    require(chat != nullptr, "chat");
    const auto turn = take_turn(*chat->loaded);
    chat->chat.reset();
  });
}
