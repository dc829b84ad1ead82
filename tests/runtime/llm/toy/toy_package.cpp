#include "runtime/llm/toy/toy_package.h"

#include <algorithm>
#include <utility>

#include "runtime/text/tokenizer_definition.h"

namespace treadle::toy {

using namespace runtime;

namespace {

enum BufferIndex { kTokens, kPositions, kTable, kRows, kLogits, kBest, kScratch, kCache, kSaltBuffer, kBias };
enum KernelIndex { kPack, kStorePrefill, kAttendPrefill, kStoreDecode, kAttendDecode, kAttendShort, kProject, kArgmax };

constexpr uint64_t kWord = 4;
constexpr uint64_t kHiddenOffset = 256;
constexpr uint64_t kTensorOffset = 7;
constexpr int kSliceBytes = 50;

std::vector<BufferPlan> buffers() {
  using Role = BufferPlan::Role;
  std::vector<PackStep> pack;
  for (int first = 0; first < kVocabulary; first += kSliceBytes) {
    const int bytes = std::min(kSliceBytes, kVocabulary - first);
    pack.push_back({kPack, static_cast<uint64_t>(first), static_cast<uint64_t>(bytes), {first}, bytes});
  }
  return {{"tokens", Role::kWorking, kWord * kMaxChunk},
          {"positions", Role::kWorking, kWord * kMaxBatch},
          {"page_table", Role::kWorking, kWord * kMaxBatch * kMaxContext / kPageTokens},
          {"rows", Role::kWorking, kWord * kMaxBatch},
          {"logits", Role::kWorking, kWord * kMaxBatch * kVocabulary},
          {"best", Role::kWorking, kWord * kMaxBatch},
          {"scratch", Role::kWorking, kHiddenOffset + kWord * kMaxChunk},
          {"cache", Role::kCache, kWord * kPageTokens},
          {"salt", Role::kConstant, kWord, "", {}, std::string(reinterpret_cast<const char*>(&kSalt), kWord)},
          {"bias", Role::kWeight, kWord * kVocabulary, "bias", pack}};
}

std::vector<Function> functions() {
  using Op = Formula::Op;
  const Formula count{{{Op::kCount}}};
  // Launches more groups than tokens, so that the kernel needs its scalar.
  const Formula padded{{{Op::kCount}, {Op::kConstant, 3}, {Op::kAdd}}};
  const Argument hidden{kScratch, kHiddenOffset};
  const std::vector<Argument> all = {{kTokens}, {kPositions}, {kTable}, {kCache}, {kSaltBuffer}, hidden};
  return {{"prefill", kMaxChunk, INT32_MAX, {{kStorePrefill, all, padded}, {kAttendPrefill, all, count}}},
          {"decode", kMaxBatch, INT32_MAX, {{kStoreDecode, all, count}, {kAttendDecode, all, count}}},
          {"decode", kMaxBatch, kShortLength, {{kStoreDecode, all, count}, {kAttendShort, all, count}}},
          {"logits", kMaxBatch, INT32_MAX, {{kProject, {{kRows}, hidden, {kBias}, {kLogits}}, count}}},
          {"argmax", kMaxBatch, INT32_MAX, {{kArgmax, {{kLogits}, {kBest}}, count}}}};
}

}  // namespace

Package Blueprint::write(const Path& folder) const {
  std::filesystem::create_directories(folder / "lib");
  write_manifest(folder, manifest);
  write_library(folder / "lib/toy.tlib", library);
  write_file(folder / "weights.bin", weights);
  return open_package(folder);
}

Blueprint blueprint(std::string code) {
  Blueprint toy;
  toy.weights.assign(kTensorOffset, '?');
  for (Token token = 0; token < kVocabulary; ++token) toy.weights += static_cast<char>(bias(token));
  toy.manifest = {.name = "toy",
                  .model = {kVocabulary, kMaxContext, kPageTokens, kMaxChunk, kMaxBatch, {kEnd}},
                  .tensors = {{"bias", "i8", {kVocabulary}, "weights.bin", kTensorOffset, kVocabulary}},
                  .targets = {{{"cpu", "cpu"}, "lib/toy.tlib"}, {{"vulkan", "vulkan"}, "lib/toy.tlib"}}};
  toy.library = {.modules = {std::move(code)},
                 .kernels = {{{"toy_pack", 2, 1}},
                             {{"toy_store_prefill", 6, 1}},
                             {{"toy_attend_prefill", 6}},
                             {{"toy_store_decode", 6}},
                             {{"toy_attend_decode", 6}},
                             {{"toy_attend_short", 6}},
                             {{"toy_project", 4}},
                             {{"toy_argmax", 2}}},
                 .buffers = buffers(),
                 .functions = functions()};
  return toy;
}

Tokenizer tokenizer() {
  TokenizerDefinition definition;
  for (int code = 0; code < kTurn; ++code) {
    definition.pieces.push_back({std::string(1, static_cast<char>(code)), Piece::Kind::kNormal});
  }
  definition.pieces.push_back({"<turn>", Piece::Kind::kSpecial});
  definition.pieces.push_back({"<end>", Piece::Kind::kSpecial});
  definition.added_tokens = {{kTurn, "<turn>"}, {kEnd, "<end>"}};
  definition.prefix = {kTurn};
  definition.chat.chat_template =
      "{% for m in messages %}<turn>{{ m.role[0] }}{{ m.content }}<end>{% endfor %}"
      "{% if add_generation_prompt %}<turn>a{% endif %}";
  return Tokenizer(std::move(definition));
}

std::vector<float> logits_after(std::span<const Token> tokens) {
  uint32_t hidden = kSalt;
  for (int at = 0; at < std::ssize(tokens); ++at) hidden = mix(hidden, cache_entry(tokens[at], at));
  std::vector<float> logits(kVocabulary);
  for (Token token = 0; token < kVocabulary; ++token) logits[token] = logit(hidden, token, bias(token));
  return logits;
}

std::vector<Token> greedy_after(std::vector<Token> tokens, int count) {
  for (int i = 0; i < count; ++i) {
    const std::vector<float> logits = logits_after(tokens);
    tokens.push_back(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
  }
  return {tokens.end() - count, tokens.end()};
}

std::vector<Token> prompt(int length, uint32_t seed) {
  std::vector<Token> tokens(length);
  for (int i = 0; i < length; ++i) tokens[i] = static_cast<Token>('a' + mix(seed, i) % 26);
  return tokens;
}

}  // namespace treadle::toy
