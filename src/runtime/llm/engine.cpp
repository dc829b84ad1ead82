#include "runtime/llm/engine.h"

#include <algorithm>
#include <utility>

#include "runtime/llm/job.h"
#include "support/error.h"

namespace treadle::runtime {

using State = Job::State;

Engine::Engine(Model& model, std::optional<Tokenizer> tokenizer, const Speculation& /*speculation*/)
    : model_(model), tokenizer_(std::move(tokenizer)), stop_tokens_(model.config().stop_tokens) {
  if (tokenizer_) {
    for (const Token token : tokenizer_->end_tokens()) stop_tokens_.push_back(token);
  }
}

Engine::~Engine() = default;

Completion Engine::generate(Request request) {
  const RequestId id = submit(std::move(request));
  while (!finished(id)) step();
  return take(id);
}

RequestId Engine::submit(Request request) {
  const GenerateOptions& options = request.options;
  model_.check_prompt(request.prompt);
  check_sampling(options.sampling);
  if (options.max_tokens < 0) fail("max-tokens is ", options.max_tokens, "; it must be 0 or more");
  if (!options.stop.empty() && !tokenizer_)
    fail("stop strings need a tokenizer, and this model has none; leave them out");

  auto job = std::make_unique<Job>(std::move(request), model_, tokenizer_);
  if (job->length() == job->max_length) finish(*job, FinishReason::kLength);
  const RequestId id{++last_id_};
  jobs_.emplace(id, std::move(job));
  return id;
}

void Engine::step() {
  poll_interruptions();
  admit();
  prefill();
  // Again, so that a request stopped at its first token gets no second one.
  poll_interruptions();
  decode();
}

bool Engine::idle() const {
  return std::ranges::all_of(jobs_, [](const auto& entry) { return entry.second->state == State::kFinished; });
}

void Engine::cancel(RequestId id) {
  if (jobs_.contains(id)) finish(find(id), FinishReason::kCancelled);
}

bool Engine::finished(RequestId id) const { return find(id).state == State::kFinished; }

Completion Engine::take(RequestId id) {
  if (!finished(id)) fail("request ", static_cast<uint64_t>(id), " has not finished; step or cancel it first");
  const std::unique_ptr<Job> job = std::move(jobs_.extract(id).mapped());
  if (job->error) std::rethrow_exception(job->error);
  return std::move(job->completion);
}

EngineStats Engine::stats() const {
  EngineStats stats{
      .pages = model_.cache().pages(), .free_pages = model_.cache().free_pages(), .preemptions = preemptions_};
  for (const auto& [id, job] : jobs_) {
    stats.running += job->state == State::kRunning ? 1 : 0;
    stats.queued += job->state == State::kQueued ? 1 : 0;
  }
  return stats;
}

ConversationId Engine::new_conversation() { return ConversationId{++last_id_}; }

void Engine::forget(ConversationId conversation) {
  std::erase_if(parked_, [&](const Parked& parked) { return parked.conversation == conversation; });
}

Job& Engine::find(RequestId id) const {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) fail("there is no request ", static_cast<uint64_t>(id), "; its result was already taken");
  return *found->second;
}

void Engine::poll_interruptions() {
  for (const auto& [id, job] : jobs_) {
    if (job->state == State::kFinished || !job->options.interrupted) continue;
    try {
      if (job->options.interrupted()) finish(*job, FinishReason::kCancelled);
    } catch (...) {
      finish_with_error(*job);
    }
  }
}

// Nothing passes a request that waits, so those that run are always the oldest.
void Engine::admit() {
  const KvCache& cache = model_.cache();
  int running = 0;
  for (const auto& [id, job] : jobs_) {
    if (job->state == State::kQueued) {
      if (running == model_.config().max_batch) return;
      size_t available = cache.free_pages();
      for (const Parked& parked : parked_) available += parked.sequence.pages().size();
      // With no page to spare for each running request, the new one would be preempted at once.
      if (std::cmp_less(available, cache.pages_for(job->length()) + running)) {
        if (running > 0) return;
        job->error = std::make_exception_ptr(Error("the KV cache is held by sequences outside the engine; free them"));
        finish(*job, FinishReason::kCancelled);
        continue;
      }
      resume_conversation(*job);
      while (!job->sequence.reserve(job->length())) evict_conversation();
      job->start();
    }
    if (job->state == State::kRunning) ++running;
  }
}

void Engine::resume_conversation(Job& job) {
  const auto parked = std::ranges::find(parked_, job.conversation, &Parked::conversation);
  if (parked == parked_.end()) return;
  job.sequence = std::move(parked->sequence);
  parked_.erase(parked);
  // The last token is always computed, since its logits are not in the cache.
  const std::span<const Token> reusable = std::span(job.tokens).first(job.tokens.size() - 1);
  job.sequence.truncate(std::ranges::mismatch(reusable, job.sequence.tokens()).in1 - reusable.begin());
}

bool Engine::evict_conversation() {
  if (parked_.empty()) return false;
  parked_.erase(parked_.begin());
  return true;
}

void Engine::preempt_newest() {
  const auto newest = std::find_if(jobs_.rbegin(), jobs_.rend(),
                                   [](const auto& entry) { return entry.second->state == State::kRunning; });
  newest->second->sequence.truncate(0);
  newest->second->state = State::kQueued;
  ++preemptions_;
}

void Engine::prefill() {
  size_t spent = 0;
  for (const auto& [id, job] : jobs_) {
    // A single token joins the decode batch instead.
    if (job->state != State::kRunning || job->pending().size() == 1) continue;
    const std::span<const Token> pending = job->pending();
    const size_t chunk = model_.chunk_tokens(job->sequence.length());
    // Short prompts share a step. A long one waits for the next, rather than run a small and wasteful chunk.
    if (spent > 0 && spent + pending.size() > chunk) return;
    spent += std::min(chunk, pending.size());
    try {
      if (pending.size() > chunk) {
        model_.prefill(job->sequence, pending.first(chunk), Readback::kNothing);
      } else {
        accept(*job, model_.prefill(job->sequence, pending, job->readback()), 0, job->readback());
      }
    } catch (...) {
      finish_with_error(*job);
    }
  }
}

void Engine::decode() {
  batch_.clear();
  batch_sequences_.clear();
  batch_tokens_.clear();
  Readback readback = Readback::kBest;
  for (const auto& [id, job] : jobs_) {
    if (job->state != State::kRunning || job->pending().size() != 1) continue;
    // The newest is this request or a later one, so it is never one already in the batch.
    while (job->state == State::kRunning && !job->sequence.reserve(job->length())) {
      if (!evict_conversation()) preempt_newest();
    }
    if (job->state != State::kRunning) break;
    batch_.push_back(job.get());
    batch_sequences_.push_back(&job->sequence);
    batch_tokens_.push_back(job->tokens.back());
    if (job->readback() == Readback::kLogits) readback = Readback::kLogits;
  }
  if (batch_.empty()) return;

  StepOutput output;
  try {
    output = model_.decode(batch_sequences_, batch_tokens_, readback);
  } catch (...) {
    for (Job* job : batch_) finish_with_error(*job);
  }
  for (int row = 0; row < std::ssize(batch_); ++row) {
    // An earlier row's callback may have cancelled it.
    if (batch_[row]->state != State::kRunning) continue;
    try {
      accept(*batch_[row], output, row, readback);
    } catch (...) {
      finish_with_error(*batch_[row]);
    }
  }
}

void Engine::accept(Job& job, const StepOutput& output, int row, Readback readback) {
  const std::span<const float> logits = readback == Readback::kLogits ? output.logits(row) : std::span<const float>();
  const Token token =
      logits.empty() ? output.best(row) : sampler_.sample(logits, job.options.sampling, job.tokens, job.random);
  const bool is_stop_token = std::ranges::find(stop_tokens_, token) != stop_tokens_.end();
  if (const std::optional<FinishReason> end = job.append(token, is_stop_token, logits)) finish(job, *end);
}

void Engine::finish(Job& job, FinishReason reason) {
  if (job.state == State::kFinished) return;
  job.state = State::kFinished;
  job.completion.finish_reason = reason;
  // After an error the cache may hold anything.
  if (job.conversation != ConversationId::kNone && job.sequence.length() > 0 && !job.error) {
    forget(job.conversation);
    job.sequence.truncate(job.sequence.length());
    parked_.push_back({job.conversation, std::move(job.sequence)});
  }
  job.sequence = model_.new_sequence();
}

void Engine::finish_with_error(Job& job) {
  job.error = std::current_exception();
  finish(job, FinishReason::kCancelled);
}

}  // namespace treadle::runtime
