// Reads and checks a request, and turns it into the engine's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/llm/model.h"
#include "runtime/llm/request.h"
#include "serve/message_parser.h"
#include "serve/service.h"

namespace treadle::serve {

class ChatDialect;

// What requests and responses need to know of the model. It never changes, so any thread may read it.
struct ModelFacts {
  ModelFacts(std::string name, const runtime::Model& model, std::optional<runtime::Tokenizer> tokenizer);

  std::string name;
  runtime::LanguageModel config;
  int context;
  std::optional<runtime::Tokenizer> tokenizer;
  std::shared_ptr<const ChatDialect> chat;
  std::string why_no_chat;
};

// How a request is to be answered.
struct ResponseForm {
  Route route = Route::kChat;
  bool stream = false;
  bool stream_usage = false;
  bool logprobs = false;
  bool token_ids = false;
  bool ignore_eos = false;
  int choices = 1;
  int choices_per_prompt = 1;
  std::vector<std::string> echoes;  // each prompt's text, if it is to precede the answers
  MessageSyntax syntax;
};

struct ApiRequest {
  ResponseForm form;
  std::vector<runtime::Request> choices;
};

// Throws ApiError.
ApiRequest read_request(Route route, std::string_view text, const ModelFacts& model);

}  // namespace treadle::serve
