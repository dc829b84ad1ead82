// Runs a kernel on plain numbers, whatever its layouts: in the interpreter, or compiled for a device.
//
// TREADLE_TEST_DEVICES narrows where, as in "vulkan,cuda:1". The made-up targets go by "interpreter".
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lower/lower.h"

namespace treadle::test {

// Each buffer's elements by its name, row-major. A buffer that is missing, or NaN, holds junk.
using Values = std::map<std::string, std::vector<float>>;

struct Runner {
  std::string name;
  target::Target target;
  runtime::Device* device = nullptr;  // null: the per-lane interpreter
};

Runner made_up_gpu(int subgroup_size);
Runner made_up_cpu();
// GPUs with subgroups of 0, 8, 32 and 64, and a CPU.
std::vector<Runner> made_up_runners();
// Throws if TREADLE_TEST_DEVICES names a device that is not there.
std::vector<runtime::DeviceInfo> listed_devices();
// They stay open until the program ends.
std::vector<Runner> device_runners();

// Reals within `size` of 0. Integers take their type's whole range, but an i32 only 0 to `size`.
std::vector<float> random_values(ir::Type type, const std::vector<int64_t>& shape, float size, uint32_t seed);
// For each argument, with a size of 2.
Values random_arguments(const ir::Kernel& kernel);

// Each gives the arguments that the kernel writes. Every scalar is `count`.
Values interpreted(const ir::Kernel& kernel, const Values& arguments, int count = 1);
Values interpreted(const ir::Kernel& scheduled, const lower::Lowered& lowered, const Values& arguments, int count = 1);
Values run_on(const Runner& runner, const ir::Kernel& scheduled, const Values& arguments, int count = 1);

// Empty if each number is within `tolerance` times its own size plus the buffer's typical one, and junk is still
// junk. A buffer that is expected to hold only junk counts as a difference, since it would prove nothing.
std::string difference(const Values& expected, const Values& actual, double tolerance = 1e-5);

}  // namespace treadle::test
