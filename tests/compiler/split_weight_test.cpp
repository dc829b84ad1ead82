// A matrix that exceeds the largest buffer is split, and the result is the same.
#include <algorithm>
#include <cmath>

#include "compiler/compiler.h"
#include "runtime/llm/model.h"
#include "support/runners.h"
#include "support/testing.h"

namespace treadle::compiler {
namespace {

// In q4_0, a row of the embedding has 72 bytes. So it makes three parts, and each of the network's matrices two.
constexpr uint64_t kLimit = 52'000;
constexpr const char* kConfig = R"({
  "model_type": "llama", "vocab_size": 1300, "hidden_size": 128, "intermediate_size": 576, "num_hidden_layers": 1,
  "num_attention_heads": 2, "max_position_embeddings": 64, "tie_word_embeddings": true
})";

class SplitWeight : public ::testing::Test {
 protected:
  runtime::Package compile(const std::string& target, Options options) {
    options.quantization = "q4_0";
    options.random_weights = true;
    const Path package = folder_ / cat(target, options.max_weight_bytes);
    compile_package(folder_.write("model/config.json", kConfig).parent_path(), {target}, options, package);
    return runtime::open_package(package);
  }

 private:
  test::ScratchFolder folder_;
};

uint64_t largest_weight(const runtime::Package& package) {
  uint64_t largest = 0;
  for (const auto& buffer : runtime::read_library(package.folder / package.manifest.targets[0].file).buffers) {
    if (buffer.role == runtime::BufferPlan::Role::kWeight) largest = std::max(largest, buffer.bytes);
  }
  return largest;
}

// Of a prompt that has both ends of each part, and then of one more token.
test::Values logits_of(runtime::Device& device, const runtime::Package& package) {
  runtime::Model model(device, package);
  runtime::Sequence sequence = model.new_sequence();
  std::vector<float> all;
  const auto keep = [&](size_t, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
  model.prefill_all(sequence, std::vector{0, 511, 512, 1023, 1024, 1299}, keep);
  keep(0, model.decode(std::array{&sequence}, std::array{700}, runtime::Readback::kLogits).logits());
  return {{"logits", all}};
}

TEST_F(SplitWeight, GivesTheLogitsOfTheWholeMatrix) {
  int checked = 0;
  for (const runtime::DeviceInfo& info : test::listed_devices()) {
    if (info.kind == runtime::DeviceKind::kSoftwareGpu) continue;  // it is slow to compile whole models
    const auto device = runtime::open_device(info.id());
    const std::string target = info.driver == "vulkan" ? "vulkan" : target::target_for(info).name;
    const runtime::Package whole = compile(target, {});
    const runtime::Package split = compile(target, {.max_weight_bytes = kLimit});
    EXPECT_GT(largest_weight(whole), kLimit);
    EXPECT_LE(largest_weight(split), kLimit);
    EXPECT_EQ(test::difference(logits_of(*device, whole), logits_of(*device, split), 2e-2), "") << info.id();
    ++checked;
  }
  if (checked == 0) GTEST_SKIP() << "TREADLE_TEST_DEVICES names only software GPUs";
}

TEST_F(SplitWeight, FitsInTheLayoutsOfMatrixCores) {
  EXPECT_LE(largest_weight(compile("rocm:gfx1100", {.max_weight_bytes = kLimit})), kLimit);
}

}  // namespace
}  // namespace treadle::compiler
