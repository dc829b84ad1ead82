#include "runtime/measure/arena.h"

#include <algorithm>

#include "runtime/measure/values.h"
#include "runtime/weight_loader.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/parallel.h"

namespace treadle::measure {
namespace {

using runtime::BufferPlan;
using Role = BufferPlan::Role;

constexpr int64_t kAlignment = 256;
constexpr uint64_t kMostCopiedBytes = uint64_t{2} << 30U;

bool is_copied(const BufferPlan& plan) { return plan.role == Role::kWeight || plan.role == Role::kCache; }

}  // namespace

LoadedLibrary::LoadedLibrary(runtime::Device& device, const Path& file) : library(runtime::read_library(file)) {
  for (const std::string& code : library.modules) modules.push_back(device.load(code));
}

void LoadedLibrary::make_kernels() {
  kernels.resize(library.kernels.size());
  for_each_in_parallel(kernels.size(), [&](size_t i) {
    if (!kernels[i]) kernels[i] = modules[library.kernels[i].module]->kernel(library.kernels[i].info);
  });
}

runtime::BufferRef Arena::Copies::at(int turn, uint64_t offset) const {
  return {buffer.get(), turn % count * round_up(static_cast<int64_t>(bytes), kAlignment) + offset};
}

Arena::Arena(runtime::Device& device, const runtime::Package& package, const Contest& contest,
             const runtime::Library& reference)
    : device_(device), package_(package), contest_(contest) {
  uint64_t bytes = 1;
  for (const BufferPlan& plan : reference.buffers) bytes += is_copied(plan) ? bytes_of(plan) : 0;
  const uint64_t room = std::min({kMostCopiedBytes, device.info().free_bytes / 8, device.info().max_buffer_bytes / 2});
  copies_ = static_cast<int>(std::clamp<uint64_t>(room / bytes, 1, contest.copies));
}

int Arena::pages_each() const {
  const int length = contest_.position + contest_.count / contest_.sequences;
  return static_cast<int>(ceil_div(length, package_.manifest.model.page_tokens));
}

uint64_t Arena::bytes_of(const BufferPlan& plan) const {
  if (const auto port = contest_.port_bytes.find(plan.name); port != contest_.port_bytes.end()) return port->second;
  return std::max<uint64_t>(plan.role == Role::kCache ? plan.bytes * pages_each() * contest_.sequences : plan.bytes, 1);
}

Arena::Copies Arena::allocate(const BufferPlan& plan) {
  Copies copies{.bytes = bytes_of(plan), .count = is_copied(plan) ? copies_ : 1};
  copies.buffer = device_.allocate(round_up(static_cast<int64_t>(copies.bytes), kAlignment) * copies.count,
                                   runtime::Memory::kDevice);
  return copies;
}

void Arena::fill(const Copies& copies, std::string_view pattern) {
  constexpr uint64_t kBlockBytes = 4 << 20;
  std::string block(pattern);
  while (block.size() < std::min(copies.bytes, kBlockBytes)) block += block;
  for (uint64_t done = 0; done < copies.bytes; done += block.size()) {
    device_.write(copies.at(0, done),
                  std::as_bytes(std::span(block).first(std::min(block.size(), copies.bytes - done))));
  }
}

void Arena::replicate(const Copies& copies) {
  if (copies.count == 1) return;
  const auto list = device_.record();
  for (int turn = 1; turn < copies.count; ++turn) list->copy(copies.at(0), copies.at(turn), copies.bytes);
  list->run();
}

// A pattern to repeat; empty for zeros. manifest.h lists the buffers that are known by name.
std::string Arena::contents_of(const BufferPlan& plan) const {
  if (plan.role == Role::kConstant) return plan.contents;
  if (const auto input = std::ranges::find(contest_.inputs, plan.name, &Tensor::buffer);
      input != contest_.inputs.end()) {
    return random_values(input->type, plan.name);
  }
  const auto table = [&](const auto& entry) {
    std::vector<int32_t> entries(plan.bytes / sizeof(int32_t));
    for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = static_cast<int32_t>(entry(i));
    return std::string(reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(int32_t));
  };
  const runtime::LanguageModel& model = package_.manifest.model;
  if (plan.name == "tokens") return table([&](int64_t i) { return (i + 1) * 7919 % model.vocabulary; });
  if (plan.name == "positions") return table([&](int64_t) { return contest_.position; });
  if (plan.name == "rows") return table([](int64_t i) { return i; });
  if (plan.name != "page_table") return "";
  const int64_t width = ceil_div(model.max_context, model.page_tokens);
  return table([&](int64_t i) { return i / width % contest_.sequences * pages_each() + i % width % pages_each(); });
}

const Arena::Copies& Arena::shared(const BufferPlan& plan) {
  Copies& copies = shared_[plan.name];
  if (!copies.buffer) {
    copies = allocate(plan);
    if (const std::string pattern = contents_of(plan); !pattern.empty()) fill(copies, pattern);
    replicate(copies);
  }
  if (copies.bytes != bytes_of(plan)) fail("buffer ", plan.name, " has another size than in the reference");
  return copies;
}

const Arena::Buffers& Arena::packed(const std::string& weights) {
  const auto [found, is_new] = weights_.try_emplace(weights);
  if (!is_new) return found->second;
  LoadedLibrary packer(device_, package_.folder / weights);
  packer.make_kernels();
  runtime::WeightLoader loader(device_, package_, packer.library);
  for (const BufferPlan& plan : packer.library.buffers) {
    if (plan.role != Role::kWeight) continue;
    const Copies& copies = found->second[plan.name] = allocate(plan);
    loader.load(plan, packer.kernels, *copies.buffer);
    replicate(copies);
  }
  return found->second;
}

std::unique_ptr<runtime::CommandList> Arena::record(const LoadedLibrary& code, const std::string& weights,
                                                    int launches) {
  std::vector<const Copies*> buffers;
  for (const BufferPlan& plan : code.library.buffers) {
    if (plan.role == Role::kWeight) {
      buffers.push_back(&packed(weights).at(plan.name));
    } else if (plan.name == "scratch") {
      if (!scratch_.contains(&code)) scratch_[&code] = allocate(plan);
      buffers.push_back(&scratch_[&code]);
    } else {
      buffers.push_back(&shared(plan));
    }
  }
  std::unique_ptr<runtime::CommandList> list = device_.record();
  const std::vector<int32_t> sizes = contest_.sizes.empty() ? std::vector{contest_.count} : contest_.sizes;
  for (int turn = 0; turn < launches; ++turn) {
    for (const runtime::Launch& launch : code.library.functions.at(0).launches) {
      std::vector<runtime::BufferRef> arguments;
      for (const runtime::Argument& argument : launch.arguments)
        arguments.push_back(buffers[argument.buffer]->at(turn, argument.offset));
      const size_t scalar_count = code.library.kernels[launch.kernel].info.scalar_count;
      if (scalar_count > sizes.size()) fail("a kernel takes more sizes than its contest has; write the batch again");
      const std::span scalars(sizes.data(), scalar_count);
      const int64_t groups = launch.groups.evaluate(std::vector<int64_t>(sizes.begin(), sizes.end()));
      if (groups > 0) list->launch(*code.kernels[launch.kernel], arguments, scalars, groups);
    }
  }
  return list;
}

void Arena::reset_outputs() {
  for (const Tensor& output : contest_.outputs) {
    const bool is_input = std::ranges::count(contest_.inputs, output.buffer, &Tensor::buffer) != 0;
    fill(shared_.at(output.buffer), is_input ? random_values(output.type, output.buffer) : std::string(1, kPoison));
  }
}

std::string Arena::read(const Tensor& output) {
  const Copies& copies = shared_.at(output.buffer);
  std::string bytes(copies.bytes, '\0');
  device_.read(copies.at(0), std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace treadle::measure
