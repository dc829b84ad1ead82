// The C API for C++17: handles that free themselves, and exceptions. runtime.h says what each call does, and its rules
// on threads hold here too.
#ifndef TREADLE_RUNTIME_HPP
#define TREADLE_RUNTIME_HPP

#include <treadle/runtime.h>

#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace treadle {
// Keeps these names apart from the library's own, in a program that is built with its sources.
inline namespace api {

class Failure : public std::runtime_error {
 public:
  explicit Failure(treadle_status status) : std::runtime_error(treadle_last_error()), status_(status) {}
  treadle_status status() const noexcept { return status_; }

 private:
  treadle_status status_;
};

struct Reply {
  std::string text;
  std::vector<int32_t> tokens;
  treadle_finish_reason finish_reason = TREADLE_FINISH_STOP;
};

// Gets each piece of text as it comes, and returns whether to go on. What it throws ends the call and reaches the
// caller.
using OnText = std::function<bool(std::string_view)>;

namespace detail {

inline void check(treadle_status status) {
  if (status != TREADLE_OK) throw Failure(status);
}

struct Free {
  void operator()(treadle_model* model) const { treadle_model_free(model); }
  void operator()(treadle_chat* chat) const { treadle_chat_free(chat); }
  void operator()(treadle_cancellation* cancellation) const { treadle_cancellation_free(cancellation); }
  void operator()(DLManagedTensorVersioned* tensor) const { treadle_tensor_free(tensor); }
};

template <typename T>
class Handle {
 public:
  // For the calls of the C API.
  T* get() const noexcept { return handle_.get(); }

 protected:
  template <typename... Arguments, typename Create>
  explicit Handle(Create create, Arguments... arguments) {
    T* handle = nullptr;
    check(create(arguments..., &handle));
    handle_.reset(handle);
  }

 private:
  std::unique_ptr<T, Free> handle_;
};

// Calls a generating function, whose last three parameters are the callback, its data and the finish reason.
template <typename... Arguments, typename Generate>
Reply stream(const OnText& on_text, Generate generate, Arguments... arguments) {
  struct State {
    const OnText& on_text;
    Reply reply;
    std::exception_ptr thrown;
  } state{on_text, {}, {}};
  const treadle_token_callback callback = [](void* data, int32_t token, const char* text, size_t bytes) {
    State& own = *static_cast<State*>(data);
    try {
      own.reply.tokens.push_back(token);
      own.reply.text.append(text, bytes);
      return bytes == 0 || !own.on_text || own.on_text({text, bytes}) ? 0 : 1;
    } catch (...) {
      own.thrown = std::current_exception();
      return 1;
    }
  };
  const treadle_status status = generate(arguments..., callback, &state, &state.reply.finish_reason);
  if (state.thrown) std::rethrow_exception(state.thrown);
  check(status);
  return std::move(state.reply);
}

}  // namespace detail

using Tensor = std::unique_ptr<DLManagedTensorVersioned, detail::Free>;

// As the C struct, with its size set.
struct ModelOptions : treadle_model_options {
  ModelOptions() : treadle_model_options{} { struct_size = sizeof(treadle_model_options); }
};

// Put get() in a call's options.
class Cancellation : public detail::Handle<treadle_cancellation> {
 public:
  Cancellation() : Handle(treadle_cancellation_create) {}
  void cancel() noexcept { treadle_cancel(get()); }
};

class Model : public detail::Handle<treadle_model> {
 public:
  explicit Model(const std::string& package_folder, const ModelOptions& options = {})
      : Handle(treadle_model_load, package_folder.c_str(), &options) {}
  explicit Model(const std::vector<treadle_file>& files, const ModelOptions& options = {})
      : Handle(treadle_model_load_memory, files.data(), files.size(), &options) {}

  std::string device() const { return treadle_model_device(get()); }
  int32_t context() const { return treadle_model_context(get()); }

  std::vector<int32_t> tokenize(std::string_view text, bool add_special = true) const {
    std::vector<int32_t> tokens(text.size() / 2 + 8);
    for (size_t count = 0;;) {
      const treadle_status status =
          treadle_tokenize(get(), text.data(), text.size(), add_special, tokens.data(), tokens.size(), &count);
      if (status != TREADLE_BUFFER_TOO_SMALL) detail::check(status);
      tokens.resize(count);
      if (status == TREADLE_OK) return tokens;
    }
  }

  treadle_generate_options defaults() const {
    treadle_generate_options options{};
    options.struct_size = sizeof options;
    detail::check(treadle_generate_defaults(get(), &options));
    return options;
  }

  Reply generate(const std::vector<int32_t>& prompt, const OnText& on_text = {},
                 const treadle_generate_options* options = nullptr) {
    return detail::stream(on_text, treadle_generate, get(), prompt.data(), prompt.size(), options);
  }

  // A new tensor for each of the outputs, in their order.
  std::vector<Tensor> run(const std::vector<treadle_named_tensor>& inputs, const std::vector<const char*>& outputs,
                          const treadle_run_options* options = nullptr) {
    std::vector<treadle_named_tensor> named;
    for (const char* name : outputs) named.push_back({name, nullptr});
    std::vector<Tensor> tensors(named.size());
    detail::check(treadle_model_run(get(), inputs.data(), inputs.size(), named.data(), named.size(), options));
    for (size_t i = 0; i < named.size(); ++i) tensors[i].reset(named[i].tensor);
    return tensors;
  }
};

class Chat : public detail::Handle<treadle_chat> {
 public:
  explicit Chat(Model& model, const std::string& system = {})
      : Handle(treadle_chat_create, model.get(), system.c_str()) {}

  Reply send(std::string_view message, const OnText& on_text = {}, const treadle_generate_options* options = nullptr) {
    return detail::stream(on_text, treadle_chat_send, get(), message.data(), message.size(), options);
  }
  int32_t dropped_turns() const { return treadle_chat_dropped_turns(get()); }
  void reset() { detail::check(treadle_chat_reset(get())); }
};

}  // namespace api
}  // namespace treadle

#endif
