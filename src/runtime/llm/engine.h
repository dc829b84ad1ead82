// Generates for many requests at once.
//
// Requests start in the order that they came, as the cache has room, and begin with whatever pages of their prompt it
// still holds. A step prefills about one chunk of prompts, and then decodes every request that is past its prompt.
// Rows that the batch has to spare take short prompts and guesses. When pages run out, the newest request gives up its
// own and goes on later. The cache holds a whole context, so the oldest can always finish.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/llm/model.h"
#include "runtime/llm/request.h"

namespace treadle::runtime {

class BatchSampler;
class Guesser;
struct Job;
struct TokenIndex;

enum class RequestId : uint64_t {};

inline constexpr int kDefaultGuesses = 4;

// Guesses the next tokens, so that one step can check several. It changes the speed, and never what is drawn.
struct Speculation {
  Model* draft = nullptr;        // a smaller model with the same tokenizer, which outlives the engine
  bool ngrams = false;           // guesses that the text goes on as it did earlier; tried before the draft model
  int tokens = kDefaultGuesses;  // the most guesses for a request in one step
};

struct EngineStats {
  int running = 0;
  int queued = 0;
  int pages = 0;
  int free_pages = 0;    // that no request holds
  int cached_pages = 0;  // of the free ones: those that a later prompt could still reuse
  // Since the engine was made:
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;  // of those
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
  int64_t guessed_tokens = 0;
  int64_t accepted_tokens = 0;  // of those
};

// One thread uses it at a time. The model outlives it.
class Engine {
 public:
  Engine(Model& model, std::optional<Tokenizer> tokenizer, const Speculation& speculation = {});
  ~Engine();

  Model& model() const { return model_; }
  const std::optional<Tokenizer>& tokenizer() const { return tokenizer_; }

  // Submits the request and steps until it has finished.
  Completion generate(Request request);

  // Throws if the prompt is empty or longer than the context, or an option is out of range.
  RequestId submit(Request request);
  // A failure of the device, of the logits or of a callback ends the requests that it touches, and take() throws it.
  void step();
  // Whether no request is running or queued.
  bool idle() const;
  // Ends the request now and frees its pages. Does nothing if it has ended.
  void cancel(RequestId id);
  bool finished(RequestId id) const;
  // The result of a finished request, which the engine then forgets.
  Completion take(RequestId id);

  EngineStats stats() const;
  // What the device threw in the latest step that used it, as when it is lost. Empty if that step ran.
  const std::string& failure() const { return failure_; }

 private:
  Job& find(RequestId id) const;
  void poll_interruptions();
  void admit();
  void count_reuse(Job& job, int tokens);
  void preempt_newest();
  void prefill();
  void prefill_chunk(Job& job, size_t most);
  void decode();
  // If `work` throws, ends the batch's requests with that.
  template <typename Work>
  std::optional<StepOutput> on_device(const Work& work);
  // Draws the batch's tokens and announces them.
  void accept(const StepOutput& output);

  Model& model_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<Token> stop_tokens_;
  std::unique_ptr<TokenIndex> token_index_;  // made for the first request that wants JSON
  std::unique_ptr<BatchSampler> sampler_;
  std::unique_ptr<Guesser> guesser_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;  // oldest first
  uint64_t last_id_ = 0;
  bool passed_over_ = false;  // the last step gave a long prompt no chunk
  EngineStats totals_;
  std::string failure_;

  // One batch, kept so that a step allocates nothing.
  std::vector<Job*> batch_;
  std::vector<Extension> extensions_;
  std::vector<Token> fed_;
};

}  // namespace treadle::runtime
