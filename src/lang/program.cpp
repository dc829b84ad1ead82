#include "compiler/draft_folder.h"
#include "compiler/print_stage.h"
#include "compiler/write_package.h"
#include "lang/program_state.h"

namespace treadle::lang {
namespace {

runtime::Binding checked_binding(const runtime::GraphModel& model, std::span<const DLTensor* const> tensors) {
  const size_t ports = model.functions()[0].ports.size();
  if (tensors.size() != ports)
    runtime::refuse("the program has ", ports, " inputs and outputs, and was given ", tensors.size());
  return model.bind(tensors);
}

}  // namespace

Program::Program(const Graph& graph, const Device& device) {
  const std::shared_ptr<Machine> machine = Inside::of(device);
  const std::scoped_lock lock(machine->mutex());
  state_ = std::make_shared<ProgramState>(Inside::of(graph), std::vector{machine->target()}, machine);
}

Program::Program(const Graph& graph, const std::string& target)
    : state_(std::make_shared<ProgramState>(Inside::of(graph), target::targets_named(target), nullptr)) {}

std::vector<Program::Port> Program::ports() const {
  std::vector<Port> all;
  for (const runtime::Port& port : Inside::of(*this).graph.fused.ports)
    all.push_back({port.name, port.is_output, port.type});
  return all;
}

std::vector<Schedule> Program::kernels() const {
  std::vector<Schedule> all;
  while (all.size() < Inside::of(*this).kernels.size()) all.push_back(Inside::schedule(*this, all.size()));
  return all;
}

std::string Program::text(const std::string& stage) const {
  const ProgramState& state = Inside::of(*this);
  return compiler::print_stage(state.scheduled(), state.targets.front(), stage);
}

void Program::save(const std::string& folder) const {
  const ProgramState& state = Inside::of(*this);
  compiler::check_replaceable(folder);
  compiler::DraftFolder draft(folder);
  runtime::Manifest manifest = state.program.manifest;
  for (const target::Target& target : state.targets) {
    if (!state.suits(target)) continue;
    const compiler::BuiltLibrary built =
        compiler::build_tuned(state.fused_for(target), target, state.winners(target), state.traces());
    compiler::add_library(draft.path(), built, compiler::needs_of(target, built.library), manifest);
  }
  if (!manifest.tensors.empty()) write_file(draft.path() / compiler::kWeightsFile, state.graph.weight_bytes);
  write_manifest(draft.path(), manifest);
  draft.commit();
}

std::vector<std::vector<int64_t>> Program::shapes(const Device& device,
                                                  std::span<const DLTensor* const> tensors) const {
  const std::shared_ptr<Machine> machine = Inside::of(device);
  const std::scoped_lock lock(machine->mutex());
  const runtime::Binding binding = checked_binding(Inside::of(*this).loaded_on(machine), tensors);
  std::vector<std::vector<int64_t>> all;
  for (const runtime::Port& port : binding.function->ports) all.push_back(binding.shape_of(port));
  return all;
}

void Program::run(const Device& device, std::span<const DLTensor* const> tensors, std::optional<void*> stream) const {
  const std::shared_ptr<Machine> machine = Inside::of(device);
  const std::scoped_lock lock(machine->mutex());
  runtime::GraphModel& model = Inside::of(*this).loaded_on(machine);
  const runtime::Binding binding = checked_binding(model, tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) runtime::refuse("the output ", binding.function->ports[i].name, " is missing");
  }
  model.run(binding, tensors, machine->workplace(binding.function->scratch_bytes, stream));
}

}  // namespace treadle::lang
