// decode_batch PACKAGE DEVICE BATCH DEPTH TOKENS LOGITS
//
// TOKENS holds BATCH sequences of i32. Each is prefilled to DEPTH, and then all are decoded together. LOGITS gets
// f32 [step, sequence, vocabulary], where step 0 is the prefill's.
#include <cstdio>
#include <cstring>

#include "runtime/llm/model.h"
#include "support/files.h"

namespace treadle::runtime {
namespace {

void decode_batch(const Package& package, Device& device, int batch, int depth, std::span<const Token> tokens,
                  OutputFile& logits) {
  const int length = static_cast<int>(tokens.size()) / batch;
  Model model(device, package, {.context = length, .sequences = batch});
  std::vector<Sequence> sequences;
  std::vector<Sequence*> all;
  sequences.reserve(batch);
  for (size_t i = 0; i < static_cast<size_t>(batch); ++i) {
    all.push_back(&sequences.emplace_back(model.new_sequence()));
    logits.append(
        std::as_bytes(model.prefill(sequences[i], tokens.subspan(i * length, depth), Readback::kLogits).logits()));
  }
  for (int position = depth; position < length; ++position) {
    std::vector<Token> next;
    for (int i = 0; i < batch; ++i) next.push_back(tokens[i * length + position]);
    const StepOutput output = model.decode(all, next, Readback::kLogits);
    for (int i = 0; i < batch; ++i) logits.append(std::as_bytes(output.logits(i)));
  }
  logits.commit();
}

}  // namespace
}  // namespace treadle::runtime

int main(int argc, char** argv) try {
  namespace runtime = treadle::runtime;
  if (argc != 7) return 2;
  const std::string bytes = treadle::read_file(argv[5]);
  std::vector<runtime::Token> tokens(bytes.size() / sizeof(runtime::Token));
  std::memcpy(tokens.data(), bytes.data(), tokens.size() * sizeof(runtime::Token));
  treadle::OutputFile logits(argv[6]);
  runtime::decode_batch(runtime::open_package(argv[1]), *runtime::open_device(argv[2]), std::stoi(argv[3]),
                        std::stoi(argv[4]), tokens, logits);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
