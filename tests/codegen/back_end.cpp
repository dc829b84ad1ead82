#include "codegen/back_end.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "ir/interpreter.h"
#include "support/arithmetic.h"

namespace treadle::test {
namespace {

constexpr int64_t kPage = 4096;

std::vector<std::string> target_names(bool with_gpus) {
  std::vector<std::string> names;
  for (const target::Target& target : target::targets_named("cpu")) names.push_back(target.name);
  if (with_gpus) names.insert(names.end(), {"vulkan", "rocm", "cuda"});
  return names;
}

std::string test_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](char letter) { return letter == ':' || letter == '-'; }, '_');
  return name;
}

// Opening a Vulkan device takes longer than most tests, so they share one.
class Devices : public ::testing::Environment {
 public:
  void TearDown() override { opened_.clear(); }

  runtime::Device& open(const std::string& driver) {
    for (const auto& device : opened_) {
      if (device->info().driver == driver) return *device;
    }
    return *opened_.emplace_back(runtime::open_device(driver));
  }

 private:
  std::vector<std::unique_ptr<runtime::Device>> opened_;
};

Devices* const kDevices = static_cast<Devices*>(::testing::AddGlobalTestEnvironment(new Devices));

void expect_same(const Bytes& actual, const Bytes& expected, const std::string& buffer, float tolerance) {
  for (size_t at = 0; at < expected.size(); at += 4) {
    uint32_t got = 0;
    uint32_t wanted = 0;
    std::memcpy(&got, &actual[at], std::min<size_t>(4, expected.size() - at));
    std::memcpy(&wanted, &expected[at], std::min<size_t>(4, expected.size() - at));
    const auto real = std::bit_cast<float>(wanted);
    if (tolerance > 0 && std::abs(std::bit_cast<float>(got) - real) <= tolerance * std::abs(real)) continue;
    ASSERT_EQ(got, wanted) << "word " << at / 4 << " of " << buffer << "; as floats, " << std::bit_cast<float>(got)
                           << " and " << real;
  }
}

}  // namespace

std::vector<int32_t> random_words(int count, int32_t low, int32_t high, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> words(count);
  for (int32_t& word : words) word = std::uniform_int_distribution<int32_t>(low, high)(random);
  return words;
}

std::vector<float> whole_floats(int count, unsigned seed) {
  const std::vector<int32_t> words = random_words(count, -50, 50, seed);
  return {words.begin(), words.end()};
}

void BackEnd::SetUp() {
  const bool is_gpu = !GetParam().starts_with("cpu");
  if (is_gpu) {
    static std::map<std::string, std::string> reasons;
    if (!reasons.contains(GetParam())) reasons[GetParam()] = why_absent(GetParam());
    if (!reasons[GetParam()].empty()) GTEST_SKIP() << reasons[GetParam()];
  }
  device_ = &kDevices->open(is_gpu ? GetParam() : "cpu");
  target_ = is_gpu ? target::target_for(device_->info()) : target::targets_named(GetParam()).front();
  if (!std::ranges::includes(device_->info().features, target_.needed_features())) {
    GTEST_SKIP() << device_->info().name << " cannot run " << target_.name;
  }
}

ir::Kernel BackEnd::across_lanes(std::vector<ir::Buffer> buffers, int lanes, const BodyOf& body, int groups) const {
  if (!target_.is_gpu()) return lane_kernel(std::move(buffers), {vector_loop(lanes, body)}, groups);
  ir::Kernel kernel = lane_kernel(std::move(buffers), body(thread_id(lanes)), groups);
  kernel.threads = lanes;
  return kernel;
}

std::vector<Bytes> BackEnd::run(const ir::Kernel& kernel, std::vector<Bytes> arguments,
                                const std::vector<int32_t>& scalars) {
  const LoadedKernel loaded(*device_, kernel, target_);
  std::vector<std::unique_ptr<runtime::Buffer>> buffers;
  std::vector<runtime::BufferRef> places;
  for (const Bytes& argument : arguments) {
    const int64_t end = round_up(std::ssize(argument), kPage);
    runtime::Buffer& buffer = *buffers.emplace_back(device_->allocate(end + kPage, runtime::Memory::kDevice));
    if (!target_.is_gpu()) {
      EXPECT_EQ(mprotect(buffer.mapped().data() + end, kPage, PROT_NONE), 0);
    }
    places.push_back({&buffer, target_.is_gpu() ? 0 : end - argument.size()});
    device_->write(places.back(), argument);
  }
  const auto commands = device_->record();
  commands->launch(*loaded.kernel, places, scalars, kernel.groups->integer);
  commands->run();
  for (size_t i = 0; i < arguments.size(); ++i) device_->read(places[i], arguments[i]);
  return arguments;
}

void BackEnd::expect_as_interpreted(const ir::Kernel& kernel, std::vector<Bytes> inputs,
                                    const std::vector<int32_t>& scalars, float tolerance) {
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.argument < std::ssize(inputs)) continue;
    inputs.emplace_back(buffer.shape[0] * ir::bits_of(buffer.type) / 8, std::byte{0x5A});
  }
  std::vector<Bytes> expected = inputs;
  ir::interpret(kernel, std::vector<std::span<std::byte>>(expected.begin(), expected.end()), scalars);
  const std::vector<Bytes> actual = run(kernel, inputs, scalars);
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.argument >= 0) expect_same(actual[buffer.argument], expected[buffer.argument], buffer.name, tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(On, BackEnd, ::testing::ValuesIn(target_names(true)), test_name);
INSTANTIATE_TEST_SUITE_P(On, CpuBackEnd, ::testing::ValuesIn(target_names(false)), test_name);
INSTANTIATE_TEST_SUITE_P(On, LlvmGpuBackEnd, ::testing::Values("rocm", "cuda"), test_name);

}  // namespace treadle::test
