#include "compiler/emit_library.h"

#include <algorithm>
#include <map>
#include <vector>

#include "codegen/llvm/model_library.h"
#include "runtime/manifest.h"
#include "support/error.h"

namespace treadle::compiler {
namespace {

constexpr const char* kLinkFolder = "link";

// As part of a C name.
std::string name_of(const Path& destination) {
  // With the slash, "a", "a/" and "a/." all end alike.
  const Path folder = (std::filesystem::absolute(destination) / "").lexically_normal().parent_path();
  std::string name = lowercase(cat(folder.filename()));
  std::ranges::replace_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); }, '_');
  return name;
}

std::string header_for(const std::string& symbol) {
  return cat("/* Written by `treadle compile --emit`. Put the result in treadle_model_options.library. */\n",
             "#include <treadle/runtime.h>\n\n#ifdef __cplusplus\nextern \"C\"\n#endif\n",
             "const treadle_model_library* ", symbol, "(void);\n");
}

}  // namespace

void check_linkable(std::span<const target::Target> targets) {
  if (!std::ranges::all_of(targets, &target::Target::is_gpu)) return;
  fail("--emit links a CPU's kernels into a program, and no target is a CPU. Add one, such as --target cpu. ",
       "A GPU's kernels are data for its driver, and need no linking.");
}

void emit_libraries(const Path& package, const Path& destination, std::span<const std::string> kinds) {
  std::map<std::string, std::vector<std::string>> modules;  // by architecture
  for (const runtime::Manifest::Target& target : runtime::read_manifest(package).targets) {
    if (target.needs.driver != "cpu") continue;
    for (std::string& module : runtime::read_library(package / target.file).modules) {
      modules[target.needs.features.contains("aarch64") ? "aarch64" : "x86-64"].push_back(std::move(module));
    }
  }
  const std::string name = name_of(destination);
  const std::string symbol = "treadle_library_" + name;
  for (const auto& [architecture, code] : modules) {
    const Path folder = package / kLinkFolder / architecture;
    std::filesystem::create_directories(folder);
    const std::string object = codegen::emit_model_object(code, symbol);
    for (const std::string& kind : kinds) {
      const bool is_shared = kind == "shared";
      const std::string file = cat("lib", name, "_model", is_shared ? ".so" : ".a");
      write_file(folder / file,
                 is_shared ? codegen::shared_library_of(object, file) : codegen::static_library_of(object));
    }
  }
  write_file(package / kLinkFolder / cat(name, "_model.h"), header_for(symbol));
}

std::vector<Path> emitted_files(const Path& package) {
  std::vector<Path> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(package / kLinkFolder, ignored)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool is_emitted(const Path& relative) {
  const std::string file = relative.filename();
  const bool is_known = relative == kLinkFolder || file == "x86-64" || file == "aarch64" ||
                        file.ends_with("_model.h") || file.ends_with("_model.a") || file.ends_with("_model.so");
  return is_known && *relative.begin() == kLinkFolder;
}

}  // namespace treadle::compiler
