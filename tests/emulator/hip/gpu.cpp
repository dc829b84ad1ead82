#include "emulator/hip/gpu.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace treadle::emulator::hip {
namespace {

std::shared_ptr<Module> module_of(const Function& function) {
  std::shared_ptr<Module> module = function.module.lock();
  if (!module) fail("a kernel is launched after its module was unloaded");
  return module;
}

}  // namespace

void Stream::submit(Work work) {
  if (captured) {
    captured->push_back(std::move(work));
  } else {
    queued.push_back(std::move(work));
  }
}

DeviceProperties Gpu::properties() const {
  const bool cdna = processor.generation == 9;
  DeviceProperties properties{
      .total_global_memory = kMemoryBytes,
      .shared_memory_per_block = processor.lds_bytes,
      .warp_size = processor.lanes(),
      .max_threads_per_block = 1024,
      .major = processor.generation,
      // RDNA reports its workgroup processors.
      .multiprocessor_count = cdna ? processor.compute_units : processor.compute_units / 2,
      .integrated = processor.integrated,
      .can_map_host_memory = 1,
  };
  cat("Emulated ", processor.name).copy(properties.name, sizeof properties.name - 1);
  cat(processor.name, cdna ? ":sramecc+:xnack-" : "")
      .copy(properties.gcn_arch_name, sizeof properties.gcn_arch_name - 1);
  return properties;
}

void Gpu::advance(Stream& stream) {
  if (stream.captured) throw Refusal{Status::kStreamCaptureUnsupported, "a stream is waited for during its capture"};
  const char* loss_file = std::getenv("TREADLE_EMULATOR_LOSS");
  lost = lost || (loss_file != nullptr && std::filesystem::exists(loss_file));
  if (lost) throw Refusal{Status::kLaunchFailure};
  if (stream.queued.empty()) return;
  const Work work = std::move(stream.queued.front());
  stream.queued.pop_front();
  try {
    work();
  } catch (const Error& error) {
    lost = true;
    throw Refusal{Status::kLaunchFailure, error.what()};
  }
}

void Gpu::finish(Stream& stream) {
  do {
    advance(stream);
  } while (!stream.queued.empty());
}

void Gpu::finish_all() {
  for (const auto& [handle, stream] : streams.all()) {
    if (!stream->queued.empty() && !lost) finish(*stream);
  }
}

void Gpu::copy(void* to, const void* from, size_t bytes, Stream& stream) {
  const auto target = reinterpret_cast<uint64_t>(to);
  const auto source = reinterpret_cast<uint64_t>(from);
  const bool knows_target = memory.contains(target);
  const bool knows_source = memory.contains(source);
  stream.submit([=, this] {
    std::memmove(knows_target ? memory.at(target, bytes) : to, knows_source ? memory.at(source, bytes) : from, bytes);
  });
  // HIP is done with pageable memory when the call returns.
  if (!knows_target || !knows_source) finish(stream);
}

void Gpu::launch(const Function& function, Launch launch, void** arguments, Stream& stream) {
  const std::shared_ptr<Module> module = module_of(function);
  for (const Argument& argument : function.kernel->metadata.arguments) {
    if (argument.hidden() || arguments == nullptr) break;
    launch.arguments.resize(argument.offset);
    launch.arguments.append(static_cast<const char*>(*arguments++), argument.size);
  }
  module->check(*function.kernel, launch);
  stream.submit([function, launch, this] {
    const Tally tally = module_of(function)->run(*function.kernel, launch);
    if (!traces) return;
    const std::string line = cat("emulator: ran ", function.kernel->metadata.name, ": ", tally.instructions,
                                 " instructions, ", tally.matrix_products, " matrix products\n");
    std::fputs(line.c_str(), stderr);
  });
}

}  // namespace treadle::emulator::hip
