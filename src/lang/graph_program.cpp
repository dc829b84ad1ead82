#include "lang/graph_program.h"

#include "support/parallel.h"

namespace treadle::lang {

std::optional<ir::Type> element_type(DLDataType type) {
  using enum ir::Type;
  static const std::map<std::string, ir::Type> kTypes = {{"float32", kF32}, {"float16", kF16}, {"bfloat16", kBF16},
                                                         {"int32", kI32},   {"int64", kI32},   {"int8", kI8},
                                                         {"uint8", kU8},    {"bool", kU8},     {"float8_e4m3fn", kU8}};
  const auto found = kTypes.find(runtime::type_name(type));
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

compiler::Program graph_program(std::vector<compiler::FusedGraph> graphs, const target::Target& target) {
  compiler::Program program{.graphs = std::move(graphs)};
  program.manifest = {.name = program.graphs.front().graph.name,
                      .architecture = runtime::kGraphArchitecture,
                      .compiler_version = TREADLE_VERSION};
  for_each_in_parallel(program.graphs.size(), [&](size_t i) {
    program.graphs[i].graph.verify();
    program.graphs[i].fuse_for(target);
  });
  return program;
}

}  // namespace treadle::lang
