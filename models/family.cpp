#include "models/family.h"

#include "support/error.h"

namespace treadle::models {

std::unique_ptr<Family> make_family(const import::Checkpoint& checkpoint, Weights& weights) {
  const std::map<std::string, decltype(&make_llama)> families = {
      {"deepseek_v2", make_deepseek_v2},
      {"deepseek_v3", make_deepseek_v3},
      {"kimi_k2", make_deepseek_v3},
      {"mixtral", make_mixtral},
      {"qwen3_moe", make_qwen3_moe},
      {"gemma2", make_gemma2},
      {"gemma3_text", make_gemma3},
      {"llama", make_llama},
      {"mistral", make_mistral},
      {"qwen2", make_qwen2},
      {"qwen3", make_qwen3},
  };
  const auto found = families.find(checkpoint.architecture);
  if (found != families.end()) return found->second(checkpoint, weights);
  std::vector<std::string> names;
  for (const auto& family : families) names.push_back(family.first);
  fail(checkpoint.path, ": the architecture '", checkpoint.architecture,
       "' is not supported; supported: ", join(names));
}

}  // namespace treadle::models
