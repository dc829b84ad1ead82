#include "cli/kernel_check.h"

#include <algorithm>
#include <cmath>

#include "compiler/compiler.h"
#include "runtime/llm/model.h"
#include "support/text.h"

namespace treadle::cli {
namespace {

using runtime::Readback;
using runtime::Sequence;
using runtime::Token;

constexpr int kVocabulary = 500;
// Its heads are as wide as those of most real models.
constexpr const char* kConfig = R"({
  "architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float16", "vocab_size": 500,
  "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4,
  "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 256
})";

// A GPU's chunks start short and grow, so the longest prompt comes last. It fills whole tiles and a part of one.
constexpr std::array<int, 5> kPromptLengths = {1, 2, 5, 31, 70};
// One token, a few and many may each have kernels of their own.
constexpr std::array<size_t, 3> kBatches = {1, 3, kPromptLengths.size()};
// For each batch. The second is the first to replay its command list.
constexpr int kDecodeSteps = 2;
constexpr int kTokensAfterPrompt = kBatches.size() * kDecodeSteps + 1;

Token token_at(size_t sequence, int position) {
  return (position * position * 7 + position * 31 + static_cast<int>(sequence) * 173) % kVocabulary;
}

runtime::Model load(runtime::Device& device, const runtime::Package& package) {
  return {device, package, {.context = 128, .sequences = kPromptLengths.size()}};
}

compiler::Options options_for(const Precision& precision) {
  return {.quantization = precision.quantization, .random_weights = true};
}

// Feeds the next token of each of the sequences from `first` on.
runtime::StepOutput decode(runtime::Model& model, std::vector<Sequence>& sequences, size_t first, Readback readback) {
  std::vector<Sequence*> batch;
  std::vector<Token> tokens;
  for (size_t i = first; i < sequences.size(); ++i) {
    batch.push_back(&sequences[i]);
    tokens.push_back(token_at(i, sequences[i].length()));
  }
  return model.decode(batch, tokens, readback);
}

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(actual[i] - expected[i], 2);
    length += std::pow(expected[i], 2);
  }
  const double error = std::sqrt(difference / length);
  return std::isnan(error) ? INFINITY : error;
}

// How far the token's logit falls short of the largest, as a share of that.
double shortfall(Token token, std::span<const float> expected) {
  const double largest = std::ranges::max(expected);
  return (largest - expected[token]) / std::abs(largest);
}

}  // namespace

KernelCheck::KernelCheck(const Path& folder, const Precision& precision)
    : model_(folder / "llama"), precision_(precision) {
  std::filesystem::create_directories(model_);
  write_file(model_ / "config.json", kConfig);
  compiler::compile_package(model_, {"cpu:x86-64"}, options_for(precision), folder / "reference");
  const auto cpu = runtime::open_device("cpu", {.threads = 1});
  runtime::Model model = load(*cpu, runtime::open_package(folder / "reference"));
  std::vector<Sequence> sequences;
  for (const int prompt_length : kPromptLengths) {
    sequences.push_back(model.new_sequence());
    Logits& rows = expected_.emplace_back();
    while (sequences.back().length() < prompt_length + kTokensAfterPrompt) {
      const std::span<const float> row = decode(model, sequences, sequences.size() - 1, Readback::kLogits).logits();
      rows.emplace_back(row.begin(), row.end());
    }
  }
}

std::vector<StepError> KernelCheck::run(runtime::Device& device) const {
  const Path package = compiler::cached_package(model_, device.info(), options_for(precision_));
  runtime::Model model = load(device, runtime::open_package(package));
  std::vector<StepError> errors;
  const auto note_error = [&](double error) { errors.back().error = std::max(errors.back().error, error); };

  errors.push_back({"prefill"});
  std::vector<Sequence> sequences;
  for (size_t i = 0; i < kPromptLengths.size(); ++i) {
    std::vector<Token> prompt;
    for (int position = 0; position < kPromptLengths[i]; ++position) prompt.push_back(token_at(i, position));
    sequences.push_back(model.new_sequence());
    model.prefill_all(sequences.back(), prompt, [&](size_t position, std::span<const float> logits) {
      note_error(relative_error(logits, expected_[i][position]));
    });
  }

  const auto latest = [&](size_t i) -> std::span<const float> { return expected_[i][sequences[i].length() - 1]; };
  for (const size_t batch : kBatches) {
    errors.push_back({batch == 1 ? "decode" : cat("decode, batch of ", batch)});
    const size_t first = sequences.size() - batch;
    for (int step = 0; step < kDecodeSteps; ++step) {
      const runtime::StepOutput output = decode(model, sequences, first, Readback::kLogits);
      for (size_t i = first; i < sequences.size(); ++i) {
        note_error(relative_error(output.logits(static_cast<int>(i - first)), latest(i)));
      }
    }
  }

  errors.push_back({"best token"});
  const runtime::StepOutput output = decode(model, sequences, 0, Readback::kBest);
  for (size_t i = 0; i < sequences.size(); ++i) note_error(shortfall(output.best(static_cast<int>(i)), latest(i)));
  return errors;
}

}  // namespace treadle::cli
