#include "compiler/device_target.h"

#include <array>

#include "compiler/kernel_set.h"
#include "ir/graph.h"
#include "relax_passes/fuse.h"
#include "schedule/rules/default_schedule.h"
#include "support/float16.h"

namespace treadle::compiler {
namespace {

constexpr int64_t kSide = 32;

// How a driver is expected to lay out its cooperative matrices.
struct Expectation {
  const char* driver;
  const char* matrix;
  const char* feature;
};
constexpr std::array kExpectations = {Expectation{"NVIDIA", "matrix-16x8x16", "fragments-nvidia"}};

// x times its own transpose, with x[i + kSide] as the second operand.
ir::Kernel scheduled_product(const target::Target& target) {
  ir::Graph graph("probe", 1);
  const ir::Tensor x = graph.declare("x", ir::Type::kF16, {2 * kSide, kSide}, ir::Role::kWorking);
  graph.reduce("product", ir::Reducer::kSum, {kSide, kSide, kSide},
               [&](ir::Axes i) { return x(i[0], i[2]) * x(i[1] + kSide, i[2]); });
  schedule::Schedule schedule(relax::fuse(graph, target.max_arguments())[0].kernel);
  apply_default_schedule(schedule, target);
  return schedule.kernel();
}

// The operands are small whole numbers, so the product is exact.
bool multiplies_right(const runtime::DeviceInfo& info, const target::Target& target) {
  const auto number = [](int64_t row, int64_t k) {
    return static_cast<float>((row * 131 + k * k * 17 + row * k) % 61);
  };
  std::vector<uint16_t> x;
  for (int64_t i = 0; i < 2 * kSide * kSide; ++i) x.push_back(float_to_f16(number(i / kSide, i % kSide)));
  std::vector<float> product(kSide * kSide);

  KernelSet kernels(target);
  kernels.add("", [&] { return scheduled_product(target); });
  kernels.lower();
  const runtime::Library library = kernels.emit();
  const lower::Launch& launch = kernels.entries()[0].lowered.launches[0];

  const auto device = runtime::open_device(info.id());
  const auto module = device->load(library.modules[0]);
  const auto kernel = module->kernel(library.kernels[0].info);
  const std::array buffers = {device->allocate(x.size() * sizeof x[0], runtime::Memory::kDevice),
                              device->allocate(product.size() * sizeof product[0], runtime::Memory::kDevice)};
  std::vector<runtime::BufferRef> arguments;
  for (const int argument : launch.arguments) arguments.push_back({buffers.at(argument).get()});
  device->write({buffers[0].get()}, std::as_bytes(std::span(x)));
  const auto list = device->record();
  list->launch(*kernel, arguments, {}, group_count(launch.kernel, {}));
  list->run();
  device->read({buffers[1].get()}, std::as_writable_bytes(std::span(product)));

  for (int64_t i = 0; i < kSide * kSide; ++i) {
    float sum = 0;
    for (int64_t k = 0; k < kSide; ++k) sum += number(i / kSide, k) * number(i % kSide + kSide, k);
    if (product[i] != sum) return false;
  }
  return true;
}

}  // namespace

target::Target device_target(const runtime::DeviceInfo& device) {
  target::Target target = target::target_for(device);
  // A software GPU gains nothing from matrices, and takes minutes to compile them.
  if (device.kind == runtime::DeviceKind::kSoftwareGpu) {
    std::erase_if(target.features, [](const std::string& feature) { return feature.starts_with("matrix-"); });
  }
  for (const Expectation& expected : kExpectations) {
    if (!device.driver_version.starts_with(expected.driver) || !device.features.contains(expected.matrix)) continue;
    target::Target hopeful = target;
    hopeful.features.insert(expected.feature);
    if (multiplies_right(device, hopeful)) return hopeful;
  }
  return target;
}

}  // namespace treadle::compiler
