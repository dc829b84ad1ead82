#include "import/tokenizer_import.h"

#include "import/file_checks.h"
#include "import/gguf.h"
#include "import/tokenizer_sources.h"
#include "support/error.h"

namespace treadle::import {
namespace {

// Puts the file's name before an error of `read` that lacks it.
template <typename Read>
auto naming(const Path& file, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(file.native())) throw;
    fail(file, ": ", error.what());
  }
}

std::optional<runtime::Tokenizer> from_gguf(const Path& file) {
  const Gguf gguf(file);
  const std::string model = gguf.text("tokenizer.ggml.model").value_or("none");
  if (model == "none" || model == "no_vocab") return std::nullopt;
  return naming(file, [&] { return runtime::Tokenizer(read_gguf_tokenizer(gguf)); });
}

std::optional<runtime::Tokenizer> from_folder(const Path& folder) {
  const bool from_sentencepiece = !is_present(folder / "tokenizer.json");
  const Path file = folder / (from_sentencepiece ? "tokenizer.model" : "tokenizer.json");
  if (!is_present(file)) return std::nullopt;
  check_is_real_file(file);
  TokenizerDefinition definition = naming(file, [&] {
    return from_sentencepiece ? read_sentencepiece_model(read_file(file)) : read_tokenizer_json(read_text(file));
  });
  apply_tokenizer_settings(folder, from_sentencepiece, definition);
  return naming(file, [&] { return runtime::Tokenizer(std::move(definition)); });
}

}  // namespace

std::optional<runtime::Tokenizer> import_tokenizer(const Path& model) {
  std::error_code ignored;
  return is_directory(model, ignored) ? from_folder(model) : from_gguf(model);
}

}  // namespace treadle::import
