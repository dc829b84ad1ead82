// Tokenizing, generating and chatting.
#include <cstring>

#include "runtime/c_api/calls.h"
#include "runtime/c_api/loaded_model.h"
#include "runtime/llm/chat.h"

namespace treadle::runtime::c_api {
namespace {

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

GenerateOptions generate_options(const treadle_generate_options& c, treadle_token_callback callback, void* user_data) {
  require(callback != nullptr, "callback");
  GenerateOptions options{.sampling = {c.repeat_penalty, c.temperature, c.top_k, c.top_p, c.min_p}};
  try {
    check_sampling(options.sampling);
  } catch (const Error& error) {
    refuse(error.what());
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
  options.interrupted = [stopped, flag = c.cancellation] { return *stopped || is_cancelled(flag); };
  return options;
}

treadle_finish_reason to_c(FinishReason reason) {
  if (reason == FinishReason::kCancelled) return TREADLE_FINISH_CANCELLED;
  return reason == FinishReason::kLength ? TREADLE_FINISH_LENGTH : TREADLE_FINISH_STOP;
}

// Calls `generate` with the options when the model's turn comes.
void generate_in_turn(LoadedModel& loaded, const treadle_generate_options* given, treadle_token_callback callback,
                      void* user_data, treadle_finish_reason* finish_reason,
                      const std::function<Completion(const GenerateOptions&)>& generate) {
  const treadle_generate_options chosen =
      read_options(given, default_options(loaded), offsetof(treadle_generate_options, cancellation));
  const GenerateOptions options = generate_options(chosen, callback, user_data);
  const Turn turn = take_turn(loaded, chosen.cancellation);
  const FinishReason reason = turn ? generate(options).finish_reason : FinishReason::kCancelled;
  if (finish_reason != nullptr) *finish_reason = to_c(reason);
}

}  // namespace
}  // namespace treadle::runtime::c_api

using namespace treadle::runtime;
using namespace treadle::runtime::c_api;

struct treadle_chat {
  std::shared_ptr<LoadedModel> loaded;
  Chat chat;
};

treadle_status treadle_tokenize(const treadle_model* model, const char* text, size_t text_bytes, int add_special,
                                int32_t* tokens, size_t capacity, size_t* count) {
  const treadle_status status = guarded([&] {
    require(model != nullptr, "model");
    require(text != nullptr || text_bytes == 0, "text");
    require(tokens != nullptr || capacity == 0, "tokens");
    require(count != nullptr, "count");
    const std::optional<Tokenizer>& tokenizer = model->language().engine.tokenizer();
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
    const size_t size = checked_size(options->struct_size, offsetof(treadle_generate_options, cancellation));
    const treadle_generate_options defaults = default_options(model->language());
    std::memset(options, 0, size);
    std::memcpy(options, &defaults, std::min(size, sizeof defaults));
    options->struct_size = size;
  });
}

treadle_status treadle_generate(treadle_model* model, const int32_t* prompt, size_t prompt_tokens,
                                const treadle_generate_options* options, treadle_token_callback callback,
                                void* user_data, treadle_finish_reason* finish_reason) {
  return guarded([&] {
    require(model != nullptr, "model");
    require(prompt != nullptr || prompt_tokens == 0, "prompt");
    LoadedModel& loaded = model->language();
    generate_in_turn(loaded, options, callback, user_data, finish_reason, [&](const GenerateOptions& chosen) {
      return loaded.engine.generate({.prompt = std::vector<Token>(prompt, prompt + prompt_tokens), .options = chosen});
    });
  });
}

treadle_status treadle_chat_create(treadle_model* model, const char* system, treadle_chat** chat) {
  return guarded([&] {
    require(chat != nullptr, "chat");
    *chat = nullptr;
    require(model != nullptr, "model");
    const std::scoped_lock lock(model->language().mutex);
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
    generate_in_turn(*chat->loaded, options, callback, user_data, finish_reason,
                     [&](const GenerateOptions& chosen) { return chat->chat.reply({message, message_bytes}, chosen); });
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
    const Turn turn = take_turn(*chat->loaded);
    chat->chat.reset();
  });
}
