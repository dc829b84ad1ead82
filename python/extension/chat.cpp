// What ChatModule runs on. Python keeps the conversation, and the engine's cache spares computing it again.
#include "runtime/llm/chat.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cli/console.h"
#include "cli/model_source.h"
#include "extension/command.h"
#include "extension/job.h"
#include "extension/owned.h"
#include "support/cancellation.h"

namespace treadle::python {
namespace {

using Turns = std::vector<std::pair<std::string, std::string>>;

struct Session {
  explicit Session(const cli::ModelFlags& flags)
      : prepared(cli::prepare_model(flags)),
        model(*prepared.device, prepared.package, cli::model_options(flags)),
        engine(model, runtime::load_tokenizer(prepared.package)) {
    if (!engine.tokenizer()) fail(flags.name, ": the model has no tokenizer, so it cannot read or write text");
  }

  cli::PreparedModel prepared;
  runtime::Model model;
  runtime::Engine engine;
  std::optional<runtime::Chat> chat;  // made at the first reply, since a model with no template can still complete
  std::mutex in_use;
};

template <typename Value>
void read_setting(const nb::dict& settings, const char* name, Value& into) {
  if (!settings.contains(name) || nb::try_cast(settings[name], into)) return;
  throw nb::value_error(cat(name, " cannot be ", nb::repr(settings[name]).c_str()).c_str());
}

// The publisher's advice, except where `settings` says otherwise.
runtime::GenerateOptions options_from(const nb::dict& settings, const Session& session) {
  runtime::GenerateOptions options{.sampling = runtime::advised_sampling(session.model.config())};
  read_setting(settings, "temperature", options.sampling.temperature);
  read_setting(settings, "top_p", options.sampling.top_p);
  read_setting(settings, "repetition_penalty", options.sampling.repeat_penalty);
  read_setting(settings, "presence_penalty", options.sampling.presence_penalty);
  read_setting(settings, "frequency_penalty", options.sampling.frequency_penalty);
  read_setting(settings, "seed", options.sampling.seed);
  read_setting(settings, "max_gen_len", options.max_tokens);
  read_setting(settings, "stop", options.stop);
  try {
    runtime::check_sampling(options.sampling);
  } catch (const Error& error) {
    throw nb::value_error(error.what());
  }
  return options;
}

struct Outcome {
  runtime::Completion completion;
  Turns turns;  // those that still fit the context, with the new one
};

// The job sends each token's text.
nb::object start_generating(const Owned<Session>& owned, const nb::dict& settings,
                            std::function<Outcome(Session&, runtime::GenerateOptions)> generate) {
  std::shared_ptr<Session> session = owned.get();
  return Job::start([session, options = options_from(settings, *session),
                     generate = std::move(generate)](Job& job) mutable -> Job::Result {
    options.on_token = [&job](const runtime::TokenEvent& event) { job.send(event.text); };
    options.interrupted = is_cancelled;
    // A job that Ctrl-C left behind may still be ending its step.
    const std::lock_guard lock(session->in_use);
    return [outcome = generate(*session, options)] { return nb::cast(outcome); };
  });
}

nb::object start_reply(const Owned<Session>& owned, const std::string& system, const Turns& turns,
                       const std::string& message, const nb::dict& settings) {
  return start_generating(owned, settings, [=](Session& session, const runtime::GenerateOptions& options) {
    if (!session.chat) session.chat.emplace(session.engine, "", cli::note);
    std::vector<runtime::ChatTurn> history;
    for (const auto& [user, assistant] : turns) history.push_back({user, assistant});
    session.chat->set_history(system, std::move(history));
    Outcome outcome{session.chat->reply(message, options)};
    for (const runtime::ChatTurn& turn : session.chat->turns()) outcome.turns.emplace_back(turn.user, turn.assistant);
    return outcome;
  });
}

// A benchmark computes the whole prompt, and goes on past the end token.
nb::object start_completion(const Owned<Session>& owned, const std::string& prompt, const nb::dict& settings,
                            bool benchmark) {
  return start_generating(owned, settings, [=](Session& session, runtime::GenerateOptions options) {
    const std::vector<runtime::Token> tokens = session.engine.tokenizer()->encode(prompt, {.add_special = true});
    if (benchmark && std::ssize(tokens) + options.max_tokens > session.model.context()) {
      fail("the prompt's ", tokens.size(), " tokens and ", options.max_tokens, " more do not fit the context of ",
           session.model.context(), ". Generate fewer, or raise ChatConfig.context_window_size.");
    }
    options.ignore_eos = benchmark;
    return Outcome{session.engine.generate({.prompt = tokens, .options = options, .reuses_cache = !benchmark})};
  });
}

nb::object start_session(const nb::list& words) {
  return Job::start([flags = parse_command(words).model](Job&) -> Job::Result {
    return [session = std::make_shared<Session>(flags)] { return nb::cast(Owned(session)); };
  });
}

}  // namespace

void bind_chat(nb::module_& module) {
  nb::class_<Outcome>(module, "Outcome")
      .def_ro("turns", &Outcome::turns)
      .def_prop_ro("text", [](const Outcome& self) { return to_python(self.completion.text); })
      .def_prop_ro("usage", [](const Outcome& self) { return self.completion.usage; });
  nb::class_<runtime::Usage>(module, "Usage")
      .def_ro("prompt_tokens", &runtime::Usage::prompt_tokens)
      .def_ro("reused_tokens", &runtime::Usage::reused_tokens)
      .def_ro("generated_tokens", &runtime::Usage::generated_tokens)
      .def_ro("prefill_seconds", &runtime::Usage::prefill_seconds)
      .def_ro("decode_seconds", &runtime::Usage::decode_seconds);
  nb::class_<Owned<Session>>(module, "Session")
      .def_prop_ro("device", [](const Owned<Session>& self) { return self.get()->model.device().id(); })
      .def("start_reply", start_reply)
      .def("start_completion", start_completion);
  module.def("start_session", start_session);
}

}  // namespace treadle::python
