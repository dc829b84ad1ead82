#include "cli/loaded_engine.h"

#include <algorithm>

namespace treadle::cli {
namespace {

// Models of one family differ in a few added tokens.
bool spell_alike(const runtime::Tokenizer& a, const runtime::Tokenizer& b) {
  const int common = std::min(a.size(), b.size());
  int different = 0;
  for (runtime::Token token = 0; token < common; ++token) different += a.bytes(token) != b.bytes(token) ? 1 : 0;
  return different <= common / 100;
}

}  // namespace

LoadedEngine::LoadedEngine(const ModelFlags& flags, const PreparedModel& prepared,
                           const std::optional<runtime::Tokenizer>& tokenizer, const runtime::ModelOptions& options)
    : model_(*prepared.device, prepared.package, options),
      engine_(model_, tokenizer,
              {load_draft(flags, *prepared.device, tokenizer), flags.draft_ngrams, flags.draft_tokens}) {}

runtime::Model* LoadedEngine::load_draft(const ModelFlags& flags, runtime::Device& device,
                                         const std::optional<runtime::Tokenizer>& tokenizer) {
  if (flags.draft.empty()) return nullptr;
  // Opened again, a device tells how much memory the first model has left.
  prepared_draft_ = prepare_model({.name = flags.draft, .device = device.info().id(), .threads = flags.threads});
  const auto own_tokenizer = runtime::load_tokenizer(prepared_draft_.package);
  if (tokenizer && own_tokenizer && !spell_alike(*tokenizer, *own_tokenizer)) {
    fail(flags.draft, ": its vocabulary is not that of ", flags.name,
         ". --draft needs a model with the same tokenizer.");
  }
  // Two sets of CPU threads would compete as they wait for work.
  if (device.info().kind == runtime::DeviceKind::kCpu) prepared_draft_.device.reset();
  const int64_t cache_tokens = int64_t{model_.cache().pages()} * model_.config().page_tokens;
  try {
    return &draft_.emplace(prepared_draft_.device ? *prepared_draft_.device : device, prepared_draft_.package,
                           runtime::ModelOptions{.min_context = model_.context(), .cache_tokens = cache_tokens});
  } catch (const Error& error) {
    fail("--draft ", flags.draft, ": ", error.what());
  }
}

}  // namespace treadle::cli
