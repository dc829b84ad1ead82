#include "runtime/llm/model.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "runtime/llm/chunk_pacer.h"
#include "runtime/llm/page_table.h"
#include "runtime/llm/sampler.h"
#include "runtime/llm/step_runner.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

PageTable make_page_table(Device& device, const Executor& executor, const LanguageModel& model) {
  const size_t rows = model.max_batch;
  const size_t row_entries = ceil_div(model.max_context, model.page_tokens);
  return {device, executor.working_buffer("page_table", rows * row_entries * sizeof(int32_t)), rows, row_entries};
}

void check_tokens(std::span<const Token> tokens, int vocabulary) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail("token ", token, " is outside the vocabulary of ", vocabulary, "; use ids from 0 to ", vocabulary - 1);
    }
  }
}

void make_room(Sequence& sequence, size_t more, const KvCache& cache) {
  const int length = sequence.length() + static_cast<int>(more);
  if (!sequence.reserve(length)) {
    fail("the KV cache is full: ", cache.free_pages(), " of ", cache.pages(), " pages are free, too few to reach ",
         length, " tokens; load the model with room for more sequences");
  }
}

}  // namespace

Token StepOutput::best(int row) const {
  if (best_ == nullptr) fail("this step did not find the best token; ask for Readback::kBest");
  if (best_[row] < 0 || best_[row] >= vocabulary_) fail_on_broken_logits();
  return best_[row];
}

std::span<const float> StepOutput::logits(int row) const {
  if (logits_ == nullptr) fail("this step did not bring back its logits; ask for Readback::kLogits");
  return {logits_ + static_cast<ptrdiff_t>(row) * vocabulary_, static_cast<size_t>(vocabulary_)};
}

struct Model::State {
  State(Device& device, const Package& package, std::string target, Library library, CachePlan plan)
      : device(device),
        config(package.manifest.model),
        target(std::move(target)),
        executor(device, package, std::move(library), plan.pages),
        cache(plan.pages, config.page_tokens, plan.context),
        page_table(make_page_table(device, executor, config)),
        runner(device, executor, config),
        pacer(config.max_chunk) {
    if (!config.short_context) return;
    device.write({&executor.working_buffer("context", sizeof(int32_t))}, std::as_bytes(std::span(&plan.context, 1)));
  }

  Device& device;
  LanguageModel config;
  std::string target;
  Executor executor;
  KvCache cache;
  PageTable page_table;
  StepRunner runner;
  ChunkPacer pacer;
};

Model::Model(Device& device, const Package& package, const ModelOptions& options) {
  const Manifest::Target& target = choose_target(package, device.info());
  Library library = load_library(package, target);
  const CachePlan plan = plan_cache(package.manifest.model, memory_needs(library), device.info(), options);
  state_ = std::make_unique<State>(device, package, target.needs.name, std::move(library), plan);
}

Model::~Model() = default;

const LanguageModel& Model::config() const { return state_->config; }
const DeviceInfo& Model::device() const { return state_->device.info(); }
const std::string& Model::target() const { return state_->target; }
int Model::context() const { return state_->cache.context(); }
KvCache& Model::cache() { return state_->cache; }

void Model::check_prompt(std::span<const Token> tokens, int start) const {
  if (tokens.empty()) fail("the prompt has no tokens; give at least one");
  const size_t length = start + tokens.size();
  if (std::cmp_greater(length, context())) {
    fail("the prompt has ", length, " tokens, and the context holds ", context(), "; shorten the prompt",
         std::cmp_greater(length, config().max_context) ? "" : " or raise --context");
  }
  check_tokens(tokens, config().vocabulary);
}

int Model::chunk_tokens(int position) const {
  // Nothing resets a slow CPU, and fixed chunks keep its rounding the same from run to run.
  return device().kind == DeviceKind::kCpu ? config().max_chunk : state_->pacer.limit(position);
}

StepOutput Model::prefill_chunk(Sequence& sequence, std::span<const Token> tokens, Readback readback) {
  StepRunner& runner = state_->runner;
  const int position = sequence.length();
  const int count = static_cast<int>(tokens.size());
  const Step step{&state_->executor.function("prefill", count, position + count), count, 1, readback};
  state_->page_table.set_row(0, sequence.pages());
  state_->page_table.flush();
  std::ranges::copy(tokens, runner.tokens().begin());
  runner.positions()[0] = position;
  runner.rows()[0] = count - 1;

  const auto start = std::chrono::steady_clock::now();
  const StepOutput output = runner.run(step);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  state_->pacer.observe(position, count, elapsed.count());
  sequence.tokens_.insert(sequence.tokens_.end(), tokens.begin(), tokens.end());
  return output;
}

StepOutput Model::prefill(Sequence& sequence, std::span<const Token> tokens, Readback readback) {
  check_prompt(tokens, sequence.length());
  make_room(sequence, tokens.size(), cache());
  while (true) {
    const size_t count = chunk_tokens(sequence.length());
    if (count >= tokens.size()) return prefill_chunk(sequence, tokens, readback);
    prefill_chunk(sequence, tokens.first(count), Readback::kNothing);
    tokens = tokens.subspan(count);
  }
}

void Model::prefill_all(Sequence& sequence, std::span<const Token> tokens,
                        const std::function<void(size_t, std::span<const float>)>& visit) {
  check_prompt(tokens, sequence.length());
  make_room(sequence, tokens.size(), cache());
  StepRunner& runner = state_->runner;
  for (size_t done = 0; done < tokens.size();) {
    const auto count = static_cast<int>(std::min<size_t>(chunk_tokens(sequence.length()), tokens.size() - done));
    prefill_chunk(sequence, tokens.subspan(done, count), Readback::kNothing);
    for (int first = 0; first < count; first += config().max_batch) {
      const int rows = std::min(config().max_batch, count - first);
      std::iota(runner.rows().begin(), runner.rows().begin() + rows, first);
      const StepOutput output = runner.run({.rows = rows, .readback = Readback::kLogits});
      for (int row = 0; row < rows; ++row) visit(done + first + row, output.logits(row));
    }
    done += count;
  }
}

StepOutput Model::decode(std::span<Sequence* const> sequences, std::span<const Token> tokens, Readback readback) {
  const int count = static_cast<int>(sequences.size());
  if (count < 1 || count > config().max_batch) {
    fail("a batch of ", count, " sequences is not possible; this model decodes 1 to ", config().max_batch, " at once");
  }
  if (tokens.size() != sequences.size()) fail(tokens.size(), " tokens were given for ", count, " sequences");
  check_tokens(tokens, config().vocabulary);
  int longest = 0;
  for (int i = 0; i < count; ++i) {
    make_room(*sequences[i], 1, cache());
    longest = std::max(longest, sequences[i]->length() + 1);
    state_->page_table.set_row(i, sequences[i]->pages());
  }
  state_->page_table.flush();
  const Step step{&state_->executor.function("decode", count, longest), count, count, readback};
  StepRunner& runner = state_->runner;
  for (int i = 0; i < count; ++i) {
    runner.tokens()[i] = tokens[i];
    runner.positions()[i] = sequences[i]->length();
    runner.rows()[i] = i;
  }
  const StepOutput output = runner.run(step);
  for (int i = 0; i < count; ++i) sequences[i]->tokens_.push_back(tokens[i]);
  return output;
}

std::vector<KernelTime> Model::profile(const std::function<void()>& steps) {
  std::vector<KernelTime> times;
  state_->runner.profile_into(&times);
  try {
    steps();
  } catch (...) {
    state_->runner.profile_into(nullptr);
    throw;
  }
  state_->runner.profile_into(nullptr);
  std::ranges::sort(times, std::greater{}, &KernelTime::seconds);
  return times;
}

}  // namespace treadle::runtime
