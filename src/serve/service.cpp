#include "serve/service.h"

#include <utility>

#include "serve/engine_thread.h"
#include "serve/fields.h"
#include "serve/response_writer.h"

namespace treadle::serve {
namespace {

class EngineReply : public Reply {
 public:
  EngineReply(std::shared_ptr<Channel> channel, std::shared_ptr<const ModelFacts> model, ResponseForm form)
      : channel_(std::move(channel)), writer_(std::move(model), std::move(form)) {}

  ~EngineReply() override {
    channel_->set_listener({});
    channel_->cancel();
  }

  bool streams() const override { return writer_.streams(); }
  bool ended() const override { return channel_->cancelled(); }
  void on_ready(std::function<void()> listener) override { channel_->set_listener(std::move(listener)); }
  void cancel() override { channel_->cancel(); }

  std::vector<std::string> read(std::chrono::milliseconds timeout) override {
    std::vector<std::string> texts;
    if (error_) throw_error();
    for (const auto& [choice, what] : channel_->receive(timeout)) {
      if (ended()) return {};
      if (const auto* token = std::get_if<NewToken>(&what)) {
        writer_.add(choice, *token, texts);
      } else if (const auto* end = std::get_if<ChoiceEnd>(&what)) {
        writer_.end(choice, *end, texts);
      } else {
        error_ = std::get<ApiError>(what);
        if (texts.empty()) throw_error();
        // What came before it is still owed. A listener must hear that there is more.
        channel_->send({choice, what});
        break;
      }
    }
    if (writer_.finished()) cancel();
    return texts;
  }

 private:
  [[noreturn]] void throw_error() {
    cancel();
    throw *std::exchange(error_, {});
  }

  std::shared_ptr<Channel> channel_;  // cancelled however the reply ends
  ResponseWriter writer_;
  std::optional<ApiError> error_;
};

}  // namespace

struct Service::State {
  State(runtime::Engine& engine, ServiceOptions options)
      : model(std::make_shared<ModelFacts>(std::move(options.model_name), engine.model(), engine.tokenizer())),
        thread(engine, options.max_queue) {}

  std::shared_ptr<const ModelFacts> model;
  int64_t created = unix_time();
  EngineThread thread;
};

Service::Service(runtime::Engine& engine, ServiceOptions options)
    : state_(std::make_unique<State>(engine, std::move(options))) {}

Service::~Service() = default;

std::unique_ptr<Reply> Service::submit(Route route, std::string_view request) {
  auto [form, choices] = read_request(route, request, *state_->model);
  const auto channel = std::make_shared<Channel>(form.stream);
  auto reply = std::make_unique<EngineReply>(channel, state_->model, std::move(form));
  state_->thread.submit(std::move(choices), channel);
  return reply;
}

const std::string& Service::model_name() const { return state_->model->name; }

std::string Service::model_json() const {
  return dump({{"id", model_name()},
               {"object", "model"},
               {"created", state_->created},
               {"owned_by", "treadle"},
               {"max_model_len", state_->model->context}});
}

std::string Service::metrics() const { return state_->thread.metrics().text(); }
std::optional<std::string> Service::failure() const { return state_->thread.failure(); }
bool Service::idle() const { return state_->thread.metrics().under_way == 0; }
void Service::stop() { state_->thread.stop(); }

}  // namespace treadle::serve
