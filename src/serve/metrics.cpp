#include "serve/metrics.h"

#include "support/text.h"

namespace treadle::serve {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return cat("# HELP treadle_", name, ' ', help, "\n# TYPE treadle_", name, ' ', type, '\n');
}

std::string sample(std::string_view name, auto value) { return cat("treadle_", name, ' ', value, '\n'); }

std::string gauge(std::string_view name, std::string_view help, int64_t value) {
  return heading(name, "gauge", help) + sample(name, value);
}

std::string counter(std::string_view name, std::string_view help, int64_t value) {
  return heading(name, "counter", help) + sample(name, value);
}

std::string histogram(std::string_view name, std::string_view help, const Histogram& values) {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < Histogram::kBounds.size(); ++i) {
    text += sample(cat(name, "_bucket{le=\"", Histogram::kBounds[i], "\"}"), values.at_most[i]);
  }
  return cat(text, sample(cat(name, "_bucket{le=\"+Inf\"}"), values.count),
             sample(cat(name, "_sum"), std::to_string(values.sum)), sample(cat(name, "_count"), values.count));
}

}  // namespace

void Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) at_most[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::text() const {
  return cat(
      gauge("requests_running", "Requests in the batch.", engine.running),
      gauge("requests_waiting", "Requests that wait for room in the batch or the cache.", under_way - engine.running),
      counter("requests_finished_total", "Requests that reached a stop or a length.", finished),
      counter("requests_cancelled_total", "Requests whose client left.", cancelled),
      counter("requests_failed_total", "Requests that ended in an error.", failed),
      counter("requests_refused_total", "Requests refused because the queue was full.", refused),
      gauge("kv_pages_total", "Pages in the KV cache.", engine.pages),
      gauge("kv_pages_free", "Pages that no request holds.", engine.free_pages),
      gauge("kv_pages_cached", "Free pages that a later prompt could reuse.", engine.cached_pages),
      counter("preemptions_total", "Times that a request gave up its pages to an older one.", engine.preemptions),
      counter("prompt_tokens_total", "Tokens of prompts.", engine.prompt_tokens),
      counter("reused_tokens_total", "Tokens of prompts that were found in the cache.", engine.reused_tokens),
      counter("generated_tokens_total", "Tokens generated.", engine.generated_tokens),
      counter("guessed_tokens_total", "Tokens guessed by speculation.", engine.guessed_tokens),
      counter("accepted_tokens_total", "Guessed tokens that were right.", engine.accepted_tokens),
      histogram("time_to_first_token_seconds", "From joining the queue to the first token.", first_token),
      histogram("request_duration_seconds", "From joining the queue to the end, of those that finished.", duration));
}

}  // namespace treadle::serve
