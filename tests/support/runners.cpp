#include "support/runners.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <random>
#include <ranges>

#include "compiler/kernel_set.h"
#include "ir/interpreter.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/float16.h"

namespace treadle::test {
namespace {

using ir::Type;
using Bytes = std::vector<std::byte>;

// A NaN as any real type, and -1 as an integer.
constexpr std::byte kJunk{0xFF};

std::vector<std::string> wanted_devices() {
  const char* list = std::getenv("TREADLE_TEST_DEVICES");
  std::vector<std::string> names;
  for (const auto name : std::views::split(std::string_view(list == nullptr ? "" : list), ',')) {
    names.emplace_back(name.begin(), name.end());
  }
  return names;
}

uint32_t bits_of_number(Type type, float value) {
  if (std::isnan(value)) return ~0U;
  switch (type) {
    case Type::kF32: return std::bit_cast<uint32_t>(value);
    case Type::kF16: return float_to_f16(value);
    case Type::kBF16: return float_to_bf16(value);
    default: return static_cast<int32_t>(value);
  }
}

float number_of_bits(Type type, uint32_t bits) {
  switch (type) {
    case Type::kF32: return std::bit_cast<float>(bits);
    case Type::kF16: return f16_to_float(bits);
    case Type::kBF16: return bf16_to_float(bits);
    case Type::kI8: return static_cast<int8_t>(bits);
    default: return static_cast<float>(static_cast<int32_t>(bits));
  }
}

// Where in its argument each element starts, in bits. With plain numbers, so that it shares no fault with lowering.
std::vector<int64_t> bit_offsets(const ir::Buffer& buffer) {
  const ir::Layout layout = buffer.effective_layout();
  std::vector<int64_t> offsets(ir::Layout::row_major(buffer.shape).size());
  std::vector<int32_t> at(buffer.shape.size());
  const auto value_of = [&](const ir::Digit& digit) {
    return at[digit.dimension] / static_cast<int32_t>(digit.stride) % static_cast<int32_t>(digit.extent);
  };
  for (int64_t& offset : offsets) {
    for (int i = 0; i < std::ssize(layout.digits); ++i) {
      const ir::Digit& digit = layout.digits[i];
      const int64_t swizzle = i == layout.swizzled ? value_of(layout.digits[layout.swizzle_by]) % digit.extent : 0;
      offset = offset * digit.extent + (value_of(digit) ^ swizzle);
    }
    offset = buffer.byte_offset * 8 + offset * bits_of(buffer.type);
    for (size_t d = at.size(); d-- > 0 && ++at[d] == buffer.shape[d];) at[d] = 0;
  }
  return offsets;
}

// The kernel's arguments as bytes, and after them a workspace.
class Memory {
 public:
  Memory(const ir::Kernel& kernel, const Values& values, int64_t workspace_bytes = 0)
      : parts(kernel.argument_count()), kernel_(kernel) {
    for (const ir::Buffer& buffer : kernel.buffers) {
      if (buffer.argument < 0) continue;
      Bytes& bytes = parts[buffer.argument];
      bytes.resize(std::max<size_t>(bytes.size(), buffer.byte_offset + buffer.bytes()), kJunk);
      if (values.contains(buffer.name)) store(buffer, values.at(buffer.name));
    }
    parts.emplace_back(workspace_bytes + 16, kJunk);
  }

  size_t part_of(int argument) const { return argument == lower::kWorkspace ? parts.size() - 1 : argument; }

  Values results() const {
    Values values;
    for (const ir::Buffer& buffer : kernel_.buffers) {
      if (buffer.argument < 0 || !buffer.written) continue;
      const int bits = bits_of(buffer.type);
      std::vector<float>& numbers = values[buffer.name];
      for (const int64_t offset : bit_offsets(buffer)) {
        uint32_t word = 0;
        std::memcpy(&word, &parts[buffer.argument][offset / 8], (bits + 7) / 8);
        numbers.push_back(number_of_bits(buffer.type, word >> offset % 8 & ~0U >> (32 - bits)));
      }
    }
    return values;
  }

  std::vector<Bytes> parts;

 private:
  void store(const ir::Buffer& buffer, const std::vector<float>& numbers) {
    const std::vector<int64_t> offsets = bit_offsets(buffer);
    if (numbers.size() != offsets.size()) fail(buffer.name, " needs ", offsets.size(), " values, not ", numbers.size());
    const int bits = bits_of(buffer.type);
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::byte* place = &parts[buffer.argument][offsets[i] / 8];
      const uint32_t mask = ~0U >> (32 - bits) << offsets[i] % 8;
      uint32_t word = 0;
      std::memcpy(&word, place, (bits + 7) / 8);
      word = (word & ~mask) | (bits_of_number(buffer.type, numbers[i]) << offsets[i] % 8 & mask);
      std::memcpy(place, &word, (bits + 7) / 8);
    }
  }

  const ir::Kernel& kernel_;
};

// The planes of a weight share an argument, and follow each other in it.
ir::Kernel with_planes_apart(ir::Kernel kernel) {
  std::map<int, int64_t> ends;
  for (ir::Buffer& buffer : kernel.buffers) {
    if (buffer.argument < 0) continue;
    buffer.byte_offset = ends[buffer.argument];
    ends[buffer.argument] += round_up(buffer.bytes(), 256);
  }
  return kernel;
}

Values run_compiled(const Runner& runner, const ir::Kernel& kernel, const Values& arguments, int count) {
  compiler::KernelSet set(runner.target);
  set.add(kernel.name, [&] { return kernel; });
  set.lower();
  const runtime::Library library = set.emit();
  const lower::Lowered& lowered = set.entries()[0].lowered;

  runtime::Device& device = *runner.device;
  Memory memory(kernel, arguments, lowered.workspace_bytes);
  std::vector<std::unique_ptr<runtime::Buffer>> buffers;
  for (const Bytes& part : memory.parts) {
    buffers.push_back(device.allocate(part.size(), runtime::Memory::kDevice));
    device.write({buffers.back().get()}, part);
  }
  std::vector<std::unique_ptr<runtime::Module>> modules;
  for (const std::string& code : library.modules) modules.push_back(device.load(code));
  std::vector<std::unique_ptr<runtime::Kernel>> kernels;
  const auto commands = device.record();
  for (const lower::Launch& launch : lowered.launches) {
    const runtime::LibraryKernel& compiled = library.kernels[kernels.size()];
    kernels.push_back(modules[compiled.module]->kernel(compiled.info));
    std::vector<runtime::BufferRef> places;
    for (const int argument : launch.arguments) places.push_back({buffers[memory.part_of(argument)].get()});
    const std::vector<int32_t> scalars(launch.kernel.scalars.size(), count);
    commands->launch(*kernels.back(), places, scalars, compiler::group_count(launch.kernel, scalars));
  }
  commands->run();
  for (size_t i = 0; i < buffers.size(); ++i) device.read({buffers[i].get()}, memory.parts[i]);
  return memory.results();
}

}  // namespace

Runner made_up_gpu(int subgroup_size) {
  target::Target target{.name = cat("a GPU with subgroups of ", subgroup_size),
                        .backend = target::Backend::kVulkan,
                        .compute_units = 2,
                        .subgroup_size = subgroup_size,
                        .max_threads = subgroup_size == 0   ? 128
                                       : subgroup_size == 8 ? 256
                                                            : 1024,
                        .max_shared_bytes = subgroup_size == 0    ? 16384
                                            : subgroup_size == 64 ? 65536
                                                                  : 32768};
  if (subgroup_size >= 32) target.features = {"int8-dot", "storage8", "storage16"};
  return {target.name, target};
}

Runner made_up_cpu() { return {"an interpreted CPU", target::targets_named("cpu:x86-64-v4-vnni").front()}; }

std::vector<Runner> made_up_runners() {
  const std::vector<std::string> wanted = wanted_devices();
  if (!wanted.empty() && std::ranges::count(wanted, "interpreter") == 0) return {};
  return {made_up_gpu(0), made_up_gpu(8), made_up_gpu(32), made_up_gpu(64), made_up_cpu()};
}

std::vector<runtime::DeviceInfo> listed_devices() {
  const std::vector<std::string> wanted = wanted_devices();
  std::set<std::string> missing(wanted.begin(), wanted.end());
  missing.erase("interpreter");
  std::vector<runtime::DeviceInfo> devices;
  std::vector<std::string> problems;
  for (const runtime::DriverReport& report : runtime::list_devices()) {
    problems.insert(problems.end(), report.problems.begin(), report.problems.end());
    for (const runtime::DeviceInfo& device : report.devices) {
      const auto names_it = [&](const std::string& name) { return name == device.driver || name == device.id(); };
      if (wanted.empty() || std::ranges::any_of(wanted, names_it)) devices.push_back(device);
      std::erase_if(missing, names_it);
    }
  }
  if (!missing.empty()) fail("TREADLE_TEST_DEVICES: there is no ", join(missing), ". ", join(problems, "; "));
  return devices;
}

std::vector<Runner> device_runners() {
  static const std::vector<Runner> kRunners = [] {
    std::vector<Runner> runners;
    for (const runtime::DeviceInfo& info : listed_devices()) {
      // Never closed: at exit, a vendor's library may be gone before it.
      runtime::Device* device = runtime::open_device(info.id()).release();
      runners.push_back({cat(info.id(), " (", info.name, ')'), target::target_for(device->info()), device});
    }
    return runners;
  }();
  return kRunners;
}

std::vector<float> random_values(Type type, const std::vector<int64_t>& shape, float size, uint32_t seed) {
  std::mt19937 random(seed);
  const ir::Bounds range = type == Type::kI32 ? ir::Bounds{0, static_cast<int64_t>(size)} : bounds_of(type);
  std::vector<float> values(ir::Layout::row_major(shape).size());
  for (float& value : values) {
    const auto draw = static_cast<int64_t>(random());
    value = widened(type) == Type::kF32 ? size * (static_cast<float>(draw) * 0x1p-31F - 1)
                                        : static_cast<float>(range.low + draw % (range.high - range.low + 1));
  }
  return values;
}

Values random_arguments(const ir::Kernel& kernel) {
  Values values;
  for (const ir::Buffer& buffer : kernel.buffers) {
    const auto seed = static_cast<uint32_t>(values.size());
    if (buffer.argument >= 0) values[buffer.name] = random_values(buffer.type, buffer.shape, 2, seed);
  }
  return values;
}

Values interpreted(const ir::Kernel& kernel, const Values& arguments, int count) {
  const ir::Kernel placed = with_planes_apart(kernel);
  Memory memory(placed, arguments);
  const std::vector<std::span<std::byte>> parts(memory.parts.begin(), memory.parts.end());
  interpret(placed, parts, std::vector<int32_t>(placed.scalars.size(), count));
  return memory.results();
}

Values interpreted(const ir::Kernel& scheduled, const lower::Lowered& lowered, const Values& arguments, int count) {
  Memory memory(scheduled, arguments, lowered.workspace_bytes);
  for (const lower::Launch& launch : lowered.launches) {
    std::vector<std::span<std::byte>> parts;
    for (const int argument : launch.arguments) parts.emplace_back(memory.parts[memory.part_of(argument)]);
    interpret(launch.kernel, parts, std::vector<int32_t>(launch.kernel.scalars.size(), count));
  }
  return memory.results();
}

Values run_on(const Runner& runner, const ir::Kernel& scheduled, const Values& arguments, int count) {
  const ir::Kernel placed = with_planes_apart(scheduled);
  if (runner.device != nullptr) return run_compiled(runner, placed, arguments, count);
  return interpreted(placed, lower::lower(placed, runner.target), arguments, count);
}

std::string difference(const Values& expected, const Values& actual, double tolerance) {
  if (expected.empty()) return "nothing is expected";
  for (const auto& [name, numbers] : expected) {
    if (!actual.contains(name) || actual.at(name).size() != numbers.size()) return cat(name, " is missing");
    double squares = 0;
    double finite = 0;
    for (const double number : numbers) {
      if (!std::isfinite(number)) continue;
      squares += number * number;
      ++finite;
    }
    if (finite == 0) return cat("no number is expected in ", name);
    const double typical = std::sqrt(squares / finite);
    const std::vector<float>& found = actual.at(name);
    std::vector<size_t> wrong;
    for (size_t i = 0; i < numbers.size(); ++i) {
      const bool same = numbers[i] == found[i] || (std::isnan(numbers[i]) && std::isnan(found[i]));
      const bool close = std::abs(numbers[i] - found[i]) <= tolerance * (std::abs(numbers[i]) + typical);
      if (!same && !(close && std::isfinite(numbers[i]))) wrong.push_back(i);
    }
    if (wrong.empty()) continue;
    return cat(wrong.size(), " of ", numbers.size(), " elements of ", name, " are wrong; element ", wrong[0], " is ",
               found[wrong[0]], ", not ", numbers[wrong[0]]);
  }
  return "";
}

}  // namespace treadle::test
