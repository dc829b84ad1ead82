#include "runtime/weight_loader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr int64_t kSliceOverrun = 16;

void tile(std::string_view pattern, uint64_t offset, std::span<std::byte> into) {
  for (size_t phase = offset % pattern.size(); !into.empty(); phase = 0) {
    const size_t bytes = std::min(into.size(), pattern.size() - phase);
    std::memcpy(into.data(), pattern.data() + phase, bytes);
    into = into.subspan(bytes);
  }
}

}  // namespace

uint64_t slice_buffer_bytes(const Library& library) {
  uint64_t largest = 0;
  for (const BufferPlan& buffer : library.buffers) {
    for (const PackStep& step : buffer.pack) largest = std::max(largest, step.source_bytes);
  }
  return round_up(static_cast<int64_t>(largest), kSliceOverrun) + kSliceOverrun;
}

WeightLoader::WeightLoader(Device& device, const Package& package, const Library& library)
    : device_(device), package_(package) {
  for (const StoredTensor& tensor : package.manifest.tensors) tensors_[tensor.name] = &tensor;
  for (const BufferPlan& plan : library.buffers) {
    for (const PackStep& step : plan.pack) check(source_of(plan, step), step);
  }
  const uint64_t bytes = slice_buffer_bytes(library);
  staging_ = device.allocate(bytes, Memory::kHost);
  if (device.info().kind != DeviceKind::kCpu) device_slice_ = device.allocate(bytes, Memory::kDevice);
}

const StoredTensor& WeightLoader::source_of(const BufferPlan& plan, const PackStep& step) const {
  const std::string& name = step.tensor.empty() ? plan.tensor : step.tensor;
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail(package_.folder, ": the manifest lacks tensor ", name, "; compile the model again");
  return *found->second;
}

void WeightLoader::check(const StoredTensor& tensor, const PackStep& step) const {
  if (step.source_offset + step.source_bytes > tensor.bytes) {
    fail(package_.folder, ": tensor ", tensor.name, " has ", tensor.bytes, " bytes, and the library reads ",
         step.source_offset + step.source_bytes, "; compile the model again");
  }
  if (tensor.pattern >= 0) return;
  const Path file = package_.folder / tensor.file;
  std::error_code problem;
  const uint64_t size =
      package_.files ? file_in_memory(package_, tensor.file).size() : std::filesystem::file_size(file, problem);
  if (problem) fail(file, ": the weights cannot be read: ", problem.message(), "; restore the file or compile again");
  if (size < tensor.offset + tensor.bytes) {
    fail(file, ": the file is cut short: it has ", size, " bytes, and tensor ", tensor.name, " ends at ",
         tensor.offset + tensor.bytes, "; restore the file or compile again");
  }
}

void WeightLoader::load(const BufferPlan& plan, std::span<const std::unique_ptr<Kernel>> kernels, Buffer& weight) {
  const std::array arguments = {BufferRef{device_slice_ ? device_slice_.get() : staging_.get()}, BufferRef{&weight}};
  for (const PackStep& step : plan.pack) {
    stop_if_cancelled();
    if (step.groups == 0) continue;
    const std::span<std::byte> slice = staging_->mapped().first(step.source_bytes);
    const StoredTensor& tensor = source_of(plan, step);
    if (tensor.pattern >= 0) {
      tile(package_.manifest.patterns[tensor.pattern], step.source_offset, slice);
    } else if (package_.files) {
      const char* start = file_in_memory(package_, tensor.file).data() + tensor.offset + step.source_offset;
      std::memcpy(slice.data(), start, slice.size());
    } else {
      InputFile(package_.folder / tensor.file).read(tensor.offset + step.source_offset, slice);
    }
    const std::unique_ptr<CommandList> list = device_.record();
    if (device_slice_ && !slice.empty()) list->copy({staging_.get()}, {device_slice_.get()}, slice.size());
    list->launch(*kernels[step.kernel], arguments, step.scalars, step.groups);
    list->run();
  }
}

}  // namespace treadle::runtime
