// Turns a request's events into OpenAI's JSON: the chunks of a stream, or one whole response.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "serve/api_request.h"
#include "serve/channel.h"

namespace treadle::serve {

int64_t unix_time();

class ResponseWriter {
 public:
  ResponseWriter(std::shared_ptr<const ModelFacts> model, ResponseForm form);
  ~ResponseWriter();

  // Both append to `texts` what is then ready to send.
  void add(int choice, const NewToken& token, std::vector<std::string>& texts);
  void end(int choice, const ChoiceEnd& end, std::vector<std::string>& texts);

  bool streams() const { return form_.stream; }
  bool finished() const { return ended_ == form_.choices; }

 private:
  struct Choice;

  bool is_chat() const { return form_.route == Route::kChat; }
  void add_logprobs(Choice& choice, const NewToken& token) const;
  void send_chunk(Choice& choice, std::vector<std::string>& texts) const;
  Json take_message(Choice& choice) const;
  Json take(Choice& choice) const;
  std::string wrap(const Json& choices, bool with_usage) const;

  std::shared_ptr<const ModelFacts> model_;
  ResponseForm form_;
  std::string head_;  // the members that every chunk repeats
  std::vector<Choice> choices_;
  int ended_ = 0;
  runtime::Usage usage_;
};

}  // namespace treadle::serve
