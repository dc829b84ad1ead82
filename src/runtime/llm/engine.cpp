#include "runtime/llm/engine.h"

#include <algorithm>
#include <utility>

#include "runtime/llm/batch_sampler.h"
#include "runtime/llm/guesser.h"
#include "runtime/llm/job.h"
#include "support/error.h"

namespace treadle::runtime {

using State = Job::State;

namespace {

// Lets go of its pages. After an error they may hold anything, and are not kept for reuse.
void leave_cache(Job& job) {
  if (!job.error) job.sequence.retire();
  if (!job.error && job.draft_sequence) job.draft_sequence->retire();
  job.sequence.truncate(0);
  job.draft_sequence.reset();
}

void finish(Job& job, FinishReason reason) {
  if (job.state == State::kFinished) return;
  job.state = State::kFinished;
  job.completion.finish_reason = reason;
  leave_cache(job);
  job.constraint.reset();
}

void finish_with_error(Job& job) {
  job.error = std::current_exception();
  finish(job, FinishReason::kCancelled);
}

}  // namespace

Engine::Engine(Model& model, std::optional<Tokenizer> tokenizer, const Speculation& speculation)
    : model_(model),
      tokenizer_(std::move(tokenizer)),
      stop_tokens_(model.config().stop_tokens),
      sampler_(std::make_unique<BatchSampler>(model)),
      guesser_(std::make_unique<Guesser>(speculation, model)) {
  if (tokenizer_) {
    for (const Token token : tokenizer_->end_tokens()) stop_tokens_.push_back(token);
  }
  fed_.reserve(model.config().max_batch);
}

Engine::~Engine() = default;

Completion Engine::generate(Request request) {
  const RequestId id = submit(std::move(request));
  while (!finished(id)) step();
  return take(id);
}

RequestId Engine::submit(Request request) {
  const GenerateOptions& options = request.options;
  const int vocabulary = model_.config().vocabulary;
  model_.check_prompt(request.prompt);
  check_sampling(options.sampling);
  for (const auto [token, bias] : options.sampling.logit_bias) {
    if (token < 0 || token >= vocabulary)
      fail("a logit bias names token ", token, "; use ids from 0 to ", vocabulary - 1);
  }
  if (options.max_tokens < 0) fail("max-tokens is ", options.max_tokens, "; it must be 0 or more");
  if (const int top = options.logprobs.value_or(0); top < 0 || top > kMaxTopLogprobs) {
    fail("the top ", top, " logprobs were asked for; ask for 0 to ", kMaxTopLogprobs);
  }
  if (!options.stop.empty() && !tokenizer_)
    fail("stop strings need a tokenizer, and this model has none; leave them out");
  if (options.json && !tokenizer_) fail("JSON output needs a tokenizer, and this model has none");
  if (options.json && !token_index_) token_index_ = std::make_unique<TokenIndex>(*tokenizer_, vocabulary, stop_tokens_);

  auto job = std::make_unique<Job>(std::move(request), model_, tokenizer_, stop_tokens_, token_index_.get());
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
  EngineStats stats = totals_;
  stats.pages = model_.cache().pages();
  stats.free_pages = model_.cache().free_pages();
  stats.cached_pages = model_.cache().kept_pages();
  for (const auto& [id, job] : jobs_) {
    stats.running += job->state == State::kRunning ? 1 : 0;
    stats.queued += job->state == State::kQueued ? 1 : 0;
  }
  return stats;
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
      const int reused = job->reuse_cache();
      const int missing = cache.pages_for(job->length()) - static_cast<int>(job->sequence.pages().size());
      // With no page to spare for each running request, the new one would be preempted at once.
      if (cache.free_pages() < missing + running || !job->sequence.reserve(job->length())) {
        job->sequence.retire();
        if (running > 0) return;
        job->error = std::make_exception_ptr(Error("the KV cache is held by sequences outside the engine; free them"));
        finish(*job, FinishReason::kCancelled);
        continue;
      }
      if (!job->started) totals_.prompt_tokens += job->length();
      count_reuse(*job, reused);
      job->start();
    }
    if (job->state == State::kRunning) ++running;
  }
}

void Engine::count_reuse(Job& job, int tokens) {
  if (job.was_preempted) return;
  job.completion.usage.reused_tokens += tokens;
  totals_.reused_tokens += tokens;
}

void Engine::preempt_newest() {
  const auto newest = std::find_if(jobs_.rbegin(), jobs_.rend(),
                                   [](const auto& entry) { return entry.second->state == State::kRunning; });
  Job& job = *newest->second;
  leave_cache(job);
  job.state = State::kQueued;
  job.was_preempted = true;
  ++totals_.preemptions;
}

void Engine::prefill() {
  int spare_rows = model_.config().max_batch;
  bool some_decode = false;
  for (const auto& [id, job] : jobs_) {
    job->joins_decode = false;
    spare_rows -= job->state == State::kRunning ? 1 : 0;
    some_decode = some_decode || job->is_decoding();
  }
  const auto chunk_for = [&, is_brief = some_decode](const Job& job) {
    return is_brief ? model_.brief_chunk_tokens(job.sequence.length()) : model_.chunk_tokens(job.sequence.length());
  };

  int spent = 0;
  Job* left_over = nullptr;
  for (const auto& [id, job] : jobs_) {
    if (job->state != State::kRunning || job->is_decoding()) continue;
    // An older request may just have computed the same beginning.
    count_reuse(*job, job->reuse_cache());
    const auto pending = static_cast<int>(job->pending().size());
    if (some_decode && pending - 1 <= spare_rows) {
      job->joins_decode = true;
      spare_rows -= pending - 1;
    } else if (spent + pending <= chunk_for(*job)) {
      spent += pending;
      prefill_chunk(*job, pending);
      some_decode = some_decode || job->is_decoding();
    } else if (left_over == nullptr) {
      left_over = job.get();
    }
  }
  // Short prompts pass a long one, but only at every other step.
  const bool its_turn = spent == 0 || passed_over_;
  passed_over_ = left_over != nullptr && !its_turn;
  if (left_over != nullptr && its_turn && left_over->state == State::kRunning)
    prefill_chunk(*left_over, chunk_for(*left_over));
}

void Engine::prefill_chunk(Job& job, size_t most) {
  const bool is_last = job.pending().size() <= most;
  batch_.assign(1, &job);
  job.guesses.clear();
  job.first_row = 0;
  const std::optional<StepOutput> output = on_device([&] {
    return is_last ? model_.prefill(job.sequence, job.pending(), job.readback())
                   : model_.prefill(job.sequence, job.pending().first(most), Readback::kNothing);
  });
  if (!output) return;
  job.sequence.share();
  if (is_last) accept(*output);
}

void Engine::decode() {
  batch_.clear();
  int spare_rows = model_.config().max_batch;
  Readback readback = Readback::kBest;
  for (const auto& [id, job] : jobs_) {
    if (job->state != State::kRunning || !(job->is_decoding() || job->joins_decode)) continue;
    // The newest is this request or a later one, so it is never one already in the batch.
    while (job->state == State::kRunning && !job->sequence.reserve(job->length())) preempt_newest();
    if (job->state != State::kRunning) break;
    batch_.push_back(job.get());
    job->guesses.clear();
    spare_rows -= static_cast<int>(job->pending().size());
    if (job->readback() == Readback::kLogits) readback = Readback::kLogits;
  }
  if (batch_.empty()) return;

  const std::optional<StepOutput> output = on_device([&] {
    guesser_->guess(batch_, spare_rows);
    extensions_.clear();
    fed_.clear();
    int rows = 0;
    for (Job* job : batch_) {
      const size_t first = fed_.size();
      fed_.insert(fed_.end(), job->pending().begin(), job->pending().end());
      fed_.insert(fed_.end(), job->guesses.begin(), job->guesses.end());
      extensions_.push_back(
          {&job->sequence, std::span(fed_).subspan(first), 1 + static_cast<int>(job->guesses.size())});
      job->first_row = std::exchange(rows, rows + extensions_.back().outputs);
    }
    return model_.extend(extensions_, readback);
  });
  if (!output) return;
  for (Job* job : batch_) {
    if (job->joins_decode) job->sequence.share();
  }
  accept(*output);
}

template <typename Work>
std::optional<StepOutput> Engine::on_device(const Work& work) {
  try {
    const StepOutput output = work();
    failure_.clear();
    return output;
  } catch (const std::exception& error) {
    failure_ = error.what();
    for (Job* job : batch_) finish_with_error(*job);
    return {};
  }
}

void Engine::accept(const StepOutput& output) {
  sampler_->draw(batch_, output);
  for (Job* job : batch_) {
    totals_.guessed_tokens += std::ssize(job->guesses);
    totals_.accepted_tokens += Guesser::learn(*job);
    job->sequence.truncate(job->length() - 1);
  }
  for (Job* job : batch_) {
    // It came after the tokens that were drawn, and does not count if one of them ends the request.
    const std::exception_ptr error = std::exchange(job->error, nullptr);
    try {
      // A callback may have cancelled it.
      for (size_t i = 0; i < job->drawn.size() && job->state == State::kRunning; ++i) {
        ++totals_.generated_tokens;
        if (const std::optional<FinishReason> end = job->announce(job->drawn[i])) finish(*job, *end);
      }
      if (error && job->state == State::kRunning) std::rethrow_exception(error);
    } catch (...) {
      finish_with_error(*job);
    }
  }
}

}  // namespace treadle::runtime
