#include "runtime/llm/job.h"

#include <algorithm>
#include <random>
#include <utility>

namespace treadle::runtime {
namespace {

uint64_t fresh_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32U | entropy();
}

}  // namespace

std::string_view finish_reason_name(FinishReason reason) {
  return reason == FinishReason::kStop ? "stop" : reason == FinishReason::kLength ? "length" : "cancelled";
}

Job::Job(Request request, Model& model, const std::optional<Tokenizer>& tokenizer)
    : options(std::move(request.options)),
      conversation(request.conversation),
      tokens(std::move(request.prompt)),
      max_length(length() + std::min(options.max_tokens, model.context() - length())),
      sequence(model.cache()),
      random(options.sampling.seed ? *options.sampling.seed : fresh_seed()) {
  completion.usage.prompt_tokens = length();
  if (tokenizer) {
    stream.emplace(*tokenizer, std::span(tokens).first(request.continues_prompt ? tokens.size() : 0), options.stop);
  }
}

Readback Job::readback() const {
  return is_plain_greedy(options.sampling) && !options.want_logits ? Readback::kBest : Readback::kLogits;
}

void Job::start() {
  state = State::kRunning;
  if (started) return;
  started = Clock::now();
  completion.usage.reused_tokens = sequence.length();
  tokens.reserve(max_length);
  completion.tokens.reserve(max_length - length());
}

std::optional<FinishReason> Job::append(Token token, bool is_stop_token, std::span<const float> logits) {
  tokens.push_back(token);
  completion.tokens.push_back(token);
  Usage& usage = completion.usage;
  const double elapsed = std::chrono::duration<double>(Clock::now() - *started).count();
  if (++usage.generated_tokens == 1) usage.prefill_seconds = elapsed;
  usage.decode_seconds = elapsed - usage.prefill_seconds;

  std::optional<FinishReason> end;
  std::string text;
  if (is_stop_token && !options.ignore_eos) {
    end = FinishReason::kStop;
  } else {
    if (stream) text = stream->push(token);
    if (length() == max_length) end = FinishReason::kLength;
  }
  if (stream && end && !stream->stopped()) text += stream->finish();
  if (stream && stream->stopped()) end = FinishReason::kStop;

  completion.text += text;
  if (options.on_token) options.on_token({token, text, options.want_logits ? logits : std::span<const float>()});
  return end;
}

}  // namespace treadle::runtime
