#include "emulator/module.h"

#include <algorithm>
#include <cstring>

#include "support/arithmetic.h"

namespace treadle::emulator {
namespace {

uint64_t volume(const Extents& extents) { return uint64_t{extents[0]} * extents[1] * extents[2]; }

Extents position(uint64_t index, const Extents& extents) {
  return {static_cast<uint32_t>(index % extents[0]), static_cast<uint32_t>(index / extents[0] % extents[1]),
          static_cast<uint32_t>(index / extents[0] / extents[1])};
}

uint64_t hidden_value(const std::string& kind, const Launch& launch) {
  if (kind.starts_with("hidden_block_count_")) return launch.groups.at(kind.back() - 'x');
  if (kind.starts_with("hidden_group_size_")) return launch.threads.at(kind.back() - 'x');
  if (kind == "hidden_dynamic_lds_size") return launch.dynamic_lds_bytes;
  return kind == "hidden_grid_dims" ? 3 : 0;
}

void set_group_ids(Wave& wave, const Kernel& kernel, const Extents& group, const Processor& processor) {
  if (processor.generation >= 12) {
    wave.scalars[kTtmp + 9] = group[0];
    wave.scalars[kTtmp + 7] = group[1] | group[2] << 16;
    wave.scalars[kTtmp + 8] = wave.index << 25;
    return;
  }
  int next = kernel.user_registers;
  for_each_bit(kernel.group_id_axes, [&](int axis) { wave.scalars[next++] = group[axis]; });
}

void set_thread_ids(Wave& wave, const Kernel& kernel, const Extents& threads, const Processor& processor) {
  const uint64_t first = static_cast<uint64_t>(wave.index) * wave.lanes;
  const uint64_t active = low_bits(std::min<uint64_t>(wave.lanes, volume(threads) - first));
  wave.set_scalar(Operand::scalar(kExec, 2), active);
  for_each_bit(active, [&](int lane) {
    const Extents id = position(first + lane, threads);
    wave.vector(0)[lane] = id[0];
    for (int axis = 1; axis < kernel.thread_id_axes; ++axis) {
      if (processor.generation == 10) {
        wave.vector(axis)[lane] = id.at(axis);
      } else {
        wave.vector(0)[lane] |= id.at(axis) << 10 * axis;
      }
    }
  });
}

}  // namespace

Module::Module(const void* file, const Processor& processor, Memory& memory)
    : processor_(processor),
      memory_(memory),
      object_(read_code_object(file, processor)),
      image_(memory, object_.image.size()) {
  std::ranges::copy(object_.image, memory.at(image_.address(), object_.image.size()));
}

const Kernel* Module::find(std::string_view name) const {
  for (const Kernel& kernel : object_.kernels) {
    if (kernel.metadata.name == name) return &kernel;
  }
  return nullptr;
}

void Module::check(const Kernel& kernel, const Launch& launch) const {
  const KernelMetadata& metadata = kernel.metadata;
  const auto refuse = [&](const auto&... cause) { fail("kernel ", metadata.name, ": ", cause...); };
  if (volume(launch.groups) == 0 || volume(launch.threads) == 0) refuse("the launch is empty");
  for (int axis = 0; axis < 3; ++axis) {
    if (uint64_t{launch.groups[axis]} * launch.threads[axis] > UINT32_MAX) refuse("the grid has 2^32 threads or more");
  }
  if (volume(launch.threads) > std::min<uint64_t>(metadata.most_threads, 1024) ||
      (!metadata.required_threads.empty() && !std::ranges::equal(metadata.required_threads, launch.threads))) {
    refuse("it was not compiled for workgroups of ", join(launch.threads, " x "));
  }
  if (metadata.lds_bytes + launch.dynamic_lds_bytes > processor_.lds_bytes) refuse("the launch needs too much LDS");
  for (const Argument& argument : metadata.arguments) {
    if (!argument.hidden() && argument.offset + argument.size > launch.arguments.size()) {
      refuse("the launch has only ", launch.arguments.size(), " bytes of arguments");
    }
  }
}

Tally Module::run(const Kernel& kernel, const Launch& launch) {
  check(kernel, launch);
  programs_.try_emplace(&kernel, kernel, processor_);
  // The segment is aligned to 16 bytes, so the compiler may read up to the next such boundary.
  const ScopedAllocation arguments(memory_, round_up(static_cast<int64_t>(kernel.metadata.argument_bytes), 16));
  for (const Argument& argument : kernel.metadata.arguments) {
    uint8_t* bytes = memory_.at(arguments.address() + argument.offset, argument.size);
    if (argument.hidden()) {
      const uint64_t value = hidden_value(argument.kind, launch);
      std::memcpy(bytes, &value, std::min(argument.size, sizeof value));
    } else {
      std::memcpy(bytes, &launch.arguments[argument.offset], argument.size);
    }
  }
  Tally tally;
  for (uint64_t index = 0; index < volume(launch.groups); ++index) {
    const Extents group = position(index, launch.groups);
    try {
      run_group(kernel, launch, group, arguments.address(), tally);
    } catch (const Error& error) {
      fail(error.what(), " (workgroup ", join(group), ")");
    }
  }
  return tally;
}

void Module::run_group(const Kernel& kernel, const Launch& launch, const Extents& group, uint64_t arguments,
                       Tally& tally) {
  Lds lds(kernel.metadata.lds_bytes + launch.dynamic_lds_bytes);
  const int lanes = processor_.lanes();
  const auto count = static_cast<int>(ceil_div(static_cast<int64_t>(volume(launch.threads)), lanes));
  std::vector<Wave> waves;
  waves.reserve(count);
  for (int index = 0; index < count; ++index) {
    Wave& wave = waves.emplace_back(Wave{memory_, lds, tally, index, lanes, image_.address(), kernel.entry});
    wave.scalars.fill(kPoisonWord);
    wave.scalars[kScc] = 0;
    wave.vectors.assign(static_cast<size_t>(kernel.registers.vectors + kernel.registers.accumulators) * lanes,
                        kPoisonWord);
    wave.scratch.assign(size_t{kernel.scratch_bytes} * lanes, kPoisonByte);
    if (kernel.argument_register >= 0) wave.set_scalar(Operand::scalar(kernel.argument_register, 2), arguments);
    set_group_ids(wave, kernel, group, processor_);
    set_thread_ids(wave, kernel, launch.threads, processor_);
  }
  const Program& program = programs_.at(&kernel);
  for (bool waiting = true; waiting; lds.pass_barrier()) {
    waiting = false;
    for (Wave& wave : waves) {
      program.run(wave);
      if (wave.state != Wave::State::kAtBarrier) continue;
      wave.state = Wave::State::kRunning;
      waiting = true;
    }
  }
}

}  // namespace treadle::emulator
