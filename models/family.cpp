#include "models/family.h"

#include "support/error.h"

namespace treadle::models {

std::unique_ptr<Family> make_family(const import::Checkpoint& checkpoint, Weights& weights) {
  const std::map<std::string, decltype(&make_llama)> families = {
      {"deepseek_v2", make_deepseek_v2},
      {"deepseek_v3", make_deepseek_v3},
      {"gemma2", make_gemma2},
      {"gemma3_text", make_gemma3},
      {"gpt2", make_gpt2},
      {"kimi_k2", make_deepseek_v3},
      {"llama", make_llama},
      {"mistral", make_mistral},
      {"mixtral", make_mixtral},
      {"phi3", make_phi3},
      {"qwen2", make_qwen2},
      {"qwen3", make_qwen3},
      {"qwen3_moe", make_qwen3_moe},
  };
  const auto found = families.find(checkpoint.architecture);
  if (found != families.end()) return found->second(checkpoint, weights);
  std::vector<std::string> names;
  for (const auto& family : families) names.push_back(family.first);
  fail(checkpoint.path, ": the architecture '", checkpoint.architecture,
       "' is not supported; supported: ", join(names));
}

}  // namespace treadle::models
