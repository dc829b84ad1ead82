// The contract of driver.h, on every device that is listed.
#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "compiler/kernel_set.h"
#include "ir/kernels.h"
#include "schedule/schedule.h"
#include "support/runners.h"
#include "support/testing.h"

namespace treadle::runtime {
namespace {

using Words = std::vector<int32_t>;

// to[i] = from[n - 1 - i] * times + plus, with a group for each i. So a group reads what another wrote before.
ir::Kernel mirror_kernel() {
  constexpr int64_t kMost = 1 << 20;
  const ir::Expr n = ir::variable("n", {1, kMost});
  const ir::Expr times = ir::variable("times", {});
  const ir::Expr plus = ir::variable("plus", {});
  const ir::Expr i = ir::counter("i", kMost);
  const ir::Expr value = load("from", ir::Type::kI32, {n - 1 - i}) * times + plus;
  schedule::Schedule schedule(
      {.name = "mirror",
       .buffers = {ir::input("from", 0, {kMost}, ir::Type::kI32), ir::output("to", 1, {kMost}, ir::Type::kI32)},
       .scalars = {n, times, plus},
       .body = {loop(i, {ir::block({"to", {i}, value})}, {.extent = n})}});
  schedule.parallel("i");
  return schedule.kernel();
}

Words mirrored(Words words, int32_t times, int32_t plus) {
  std::ranges::reverse(words);
  for (int32_t& word : words) word = word * times + plus;
  return words;
}

Words counting(size_t size, int32_t first = 1) {
  Words words(size);
  std::iota(words.begin(), words.end(), first);
  return words;
}

class Driver : public ::testing::TestWithParam<std::string> {
 protected:
  Driver() : device(open_device(GetParam())) {
    compiler::KernelSet set(target::target_for(device->info()));
    set.add("mirror", mirror_kernel);
    set.lower();
    library = set.emit();
    module = device->load(library.modules[0]);
    kernel = module->kernel(library.kernels[0].info);
  }

  std::unique_ptr<Buffer> holding(const Words& words, Memory memory = Memory::kDevice) {
    auto buffer = device->allocate(words.size() * 4, memory);
    device->write({buffer.get()}, std::as_bytes(std::span(words)));
    return buffer;
  }

  Words words_of(Buffer& buffer) {
    Words words(buffer.size() / 4, -1);
    device->read({&buffer}, std::as_writable_bytes(std::span(words)));
    return words;
  }

  void mirror(CommandList& commands, BufferRef from, BufferRef to, int32_t n, int32_t times = 1, int32_t plus = 0) {
    commands.launch(*kernel, std::array{from, to}, std::array{n, times, plus}, n);
  }

  void expect_still_works() {
    const auto from = holding({1, 2});
    const auto to = holding({0, 0});
    const auto commands = device->record();
    mirror(*commands, {from.get()}, {to.get()}, 2);
    commands->run();
    EXPECT_EQ(words_of(*to), Words({2, 1}));
  }

  std::unique_ptr<Device> device;
  Library library;
  std::unique_ptr<Module> module;
  std::unique_ptr<Kernel> kernel;
};

TEST_P(Driver, DescribesTheDeviceThatWasAskedFor) {
  const DeviceInfo& info = device->info();
  EXPECT_EQ(info.id(), GetParam());
  EXPECT_NE(info.name, "");
  EXPECT_GT(info.free_bytes, 0);
  EXPECT_GT(info.max_buffer_bytes, 0);
  EXPECT_EQ(info.max_shared_bytes == 0, info.kind == DeviceKind::kCpu);
}

TEST_P(Driver, BuffersAreAlignedAndStartAsZerosAlsoWhenReused) {
  for (const Memory memory : {Memory::kDevice, Memory::kHost}) {
    for (const size_t size : {1, 1, 77, 77, 600'000, 600'000}) {
      const auto buffer = device->allocate(size * 4, memory);
      ASSERT_EQ(buffer->size(), size * 4);
      EXPECT_TRUE(words_of(*buffer) == Words(size)) << size;
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->mapped().data()) % 256, 0);
      if (memory == Memory::kHost || device->info().kind == DeviceKind::kCpu) {
        EXPECT_EQ(buffer->mapped().size(), size * 4);
      }
      const Words junk(size, -1);
      device->write({buffer.get()}, std::as_bytes(std::span(junk)));
    }
  }
}

TEST_P(Driver, WritesCopiesAndReadsTouchJustTheirBytes) {
  for (const Memory memory : {Memory::kDevice, Memory::kHost}) {
    const auto from = device->allocate(16, memory);
    const auto to = device->allocate(16, Memory::kDevice);
    device->write({to.get()}, std::as_bytes(std::span(std::string_view("................"))));
    device->write({from.get(), 3}, std::as_bytes(std::span(std::string_view("treadle"))));
    const auto commands = device->record();
    commands->copy({from.get(), 4}, {to.get(), 1}, 5);
    commands->copy({to.get(), 1}, {to.get(), 9}, 3);
    commands->run();
    std::string text(13, '?');
    device->read({to.get(), 1}, std::as_writable_bytes(std::span(text)).first(12));
    EXPECT_EQ(text, "readl...rea.?");
  }
}

TEST_P(Driver, KernelsGetTheirOffsetsAndScalars) {
  const auto buffer = holding(counting(256));
  const auto commands = device->record();
  mirror(*commands, {buffer.get(), 256}, {buffer.get(), 768}, 3, -70'000, 1 << 30);
  commands->run();
  Words expected = counting(256);
  std::ranges::copy(mirrored({65, 66, 67}, -70'000, 1 << 30), expected.begin() + 192);
  EXPECT_EQ(words_of(*buffer), expected);
}

TEST_P(Driver, EachCommandSeesWhatTheEarlierOnesWrote) {
  constexpr int kSize = 500;
  Words expected = counting(kSize);
  const std::array buffers = {holding(expected), holding(Words(kSize)), holding(Words(kSize))};
  const auto commands = device->record();
  for (int step = 0; step < 30; ++step) {
    const BufferRef from{buffers[step % 3].get()};
    const BufferRef to{buffers[(step + 1) % 3].get()};
    if (step % 4 == 3) {
      commands->copy(from, to, kSize * 4);
    } else {
      mirror(*commands, from, to, kSize, -1, step * step);
      expected = mirrored(expected, -1, step * step);
    }
  }
  commands->run();
  EXPECT_EQ(words_of(*buffers[0]), expected);
}

TEST_P(Driver, ListsReplayInAnyOrderOnWhatBuffersHoldThen) {
  const auto input = holding(Words(40), Memory::kHost);
  const auto middle = holding(Words(40));
  const auto output = holding(Words(40), Memory::kHost);
  const auto second = device->record();
  const auto first = device->record();
  mirror(*first, {input.get()}, {middle.get()}, 40, 2);
  mirror(*second, {middle.get()}, {output.get()}, 40, 1, 5);
  for (int round = 0; round < 4; ++round) {
    const Words words = counting(40, round * 100);
    std::ranges::copy(std::as_bytes(std::span(words)), input->mapped().begin());
    first->run();
    second->run();
    const auto* result = reinterpret_cast<const int32_t*>(output->mapped().data());
    EXPECT_EQ(Words(result, result + 40), mirrored(mirrored(words, 2, 0), 1, 5));
  }
}

TEST_P(Driver, ALaunchMayHaveMoreGroupsThanSixteenBitsCount) {
  constexpr int kSize = 2 * 65'536 + 3;
  const auto from = holding(counting(kSize));
  const auto to = holding(Words(kSize));
  const auto commands = device->record();
  mirror(*commands, {from.get()}, {to.get()}, kSize);
  commands->run();
  EXPECT_TRUE(words_of(*to) == mirrored(counting(kSize), 1, 0));
}

TEST_P(Driver, TimestampsStartAtZeroAndNeverGoBack) {
  const auto from = holding(counting(2000));
  const auto to = holding(Words(2000));
  const auto commands = device->record();
  for (int i = 0; i < 3; ++i) {
    commands->timestamp();
    mirror(*commands, {from.get()}, {to.get()}, 2000);
  }
  for (int round = 0; round < 2; ++round) {
    commands->run();
    const std::vector<double> times = commands->timestamps();
    ASSERT_EQ(times.size(), 3);
    EXPECT_EQ(times[0], 0);
    EXPECT_TRUE(std::ranges::is_sorted(times));
    EXPECT_GT(times[2], 0);
  }
}

TEST_P(Driver, AnEmptyListRunsAndThenTakesNoMore) {
  const auto buffer = holding(Words(128));
  const auto commands = device->record();
  commands->run();
  EXPECT_EQ(commands->timestamps().size(), 0);
  EXPECT_ERROR(mirror(*commands, {buffer.get()}, {buffer.get(), 256}, 1), "record a new one");
}

TEST_P(Driver, SeveralThreadsMakeKernelsAtOnce) {
  std::array<std::unique_ptr<Kernel>, 6> kernels;
  {
    std::vector<std::jthread> threads;
    for (auto& made : kernels) threads.emplace_back([&] { made = module->kernel(library.kernels[0].info); });
  }
  for (auto& made : kernels) {
    kernel = std::move(made);
    expect_still_works();
  }
}

TEST_P(Driver, RefusesATooLargeBuffer) {
  for (const Memory memory : {Memory::kDevice, Memory::kHost}) {
    EXPECT_ERROR(device->allocate(uint64_t{1} << 50U, memory), "cannot allocate");
    EXPECT_ERROR(device->allocate(UINT64_MAX, memory), "cannot allocate");
  }
  expect_still_works();
}

TEST_P(Driver, RefusesABadModuleAndAnUnknownKernel) {
  KernelInfo info = library.kernels[0].info;
  const std::string& code = library.modules[0];
  for (const std::string& bad : {std::string(), std::string(400, 'x'), code.substr(0, code.size() / 8 * 4)}) {
    EXPECT_ERROR(device->load(bad)->kernel(info)) << bad.size() << " bytes";
  }
  info.entry = "absent";
  EXPECT_ERROR(module->kernel(info), "absent");
  expect_still_works();
}

TEST_P(Driver, RefusesBytesOutsideABufferAndMissingArguments) {
  const auto buffer = holding(Words(4));
  const auto other = holding(Words(8));
  std::array<std::byte, 8> bytes{};
  EXPECT_ERROR(device->write({buffer.get(), 9}, bytes), "outside");
  EXPECT_ERROR(device->read({buffer.get(), UINT64_MAX - 3}, bytes), "outside");
  const auto commands = device->record();
  EXPECT_ERROR(commands->copy({other.get()}, {buffer.get()}, 17), "outside");
  EXPECT_ERROR(commands->launch(*kernel, std::array{BufferRef{buffer.get()}}, std::array{1, 1, 1}, 1), "mirror");
  expect_still_works();
}

std::vector<std::string> device_ids() {
  std::vector<std::string> ids;
  for (const DeviceInfo& device : test::listed_devices()) ids.push_back(device.id());
  return ids;
}

INSTANTIATE_TEST_SUITE_P(, Driver, ::testing::ValuesIn(device_ids()), [](const auto& row) {
  std::string name = row.param;
  std::erase(name, ':');
  return name;
});

TEST(Devices, AnUnknownNameIsRefusedWithTheChoices) {
  for (const char* name : {"", "gpu", "cpu:7", "vulkan:99", "vulkan:x", "cuda:-1", "rocm:99"}) {
    EXPECT_ERROR(open_device(name), cat('\'', name, '\''), "cpu");
  }
}

TEST(Devices, ADriverWithoutDevicesSaysWhy) {
  for (const DriverReport& report : list_devices()) {
    EXPECT_FALSE(report.devices.empty() && report.problems.empty()) << report.driver;
  }
}

}  // namespace
}  // namespace treadle::runtime
