#include "emulator/processor.h"

#include <vector>

#include "support/error.h"

namespace treadle::emulator {
namespace {

constexpr Processor kProcessors[] = {
    {"gfx90a", 0x3F, 9, 104},        {"gfx942", 0x4C, 9, 304},        {"gfx950", 0x4F, 9, 256, false, 163840},
    {"gfx1030", 0x36, 10, 80},       {"gfx1100", 0x41, 11, 96},       {"gfx1101", 0x46, 11, 60},
    {"gfx1102", 0x47, 11, 32},       {"gfx1103", 0x44, 11, 12, true}, {"gfx1150", 0x43, 11, 16, true},
    {"gfx1151", 0x4A, 11, 40, true}, {"gfx1200", 0x48, 12, 32},       {"gfx1201", 0x4E, 12, 64},
};

}  // namespace

const Processor& find_processor(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Processor& processor : kProcessors) {
    if (processor.name == name) return processor;
    names.push_back(processor.name);
  }
  fail("\"", name, "\" is not a GPU that can be emulated. Choose one of ", join(names), ".");
}

std::string_view machine_name(uint32_t machine) {
  for (const Processor& processor : kProcessors) {
    if (processor.machine == machine) return processor.name;
  }
  return "an unknown GPU";
}

}  // namespace treadle::emulator
