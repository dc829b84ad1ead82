// The toy model as a package, and as a plain function to compare with.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/llm/toy/toy_math.h"
#include "runtime/package.h"

namespace treadle::toy {

using runtime::Token;

struct Blueprint {
  runtime::Manifest manifest;
  runtime::Library library;
  std::string weights;

  // Has targets for the drivers "cpu" and "vulkan", and no tokenizer.
  runtime::Package write(const Path& folder) const;
};

// Only a real driver needs `code`: the shared object built from toy_kernels.cpp.
Blueprint blueprint(std::string code = {});

// One token for each character. Its chat template writes <turn>, the role's first letter, the content and <end>.
runtime::Tokenizer tokenizer();

std::vector<float> logits_after(std::span<const Token> tokens);
std::vector<Token> greedy_after(std::vector<Token> tokens, int count);
// Letters that depend on `seed`.
std::vector<Token> prompt(int length, uint32_t seed = 1);

}  // namespace treadle::toy
