#ifdef __aarch64__

#include <cstdint>

#include "runtime/drivers/cpu/processor.h"
#include "support/error.h"
#include "support/platform.h"

namespace treadle::runtime::cpu {
namespace {

void set_float_control(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

}  // namespace

// Unlike x86's, it has no name to tell.
std::string processor_name() { return "AArch64 processor"; }

std::set<std::string> processor_features() {
  std::set<std::string> features = platform::arm_extensions();
  features.insert("aarch64");
  return features;
}

std::set<std::string> limit_features(std::set<std::string> features, std::string_view level) {
  if (level != "baseline" && level != "dotprod" && level != "i8mm") {
    fail("TREADLE_CPU_FEATURES is '", level, "'; unset it, or choose baseline, dotprod or i8mm");
  }
  if (level != "i8mm") features.erase("i8mm");
  if (level == "baseline") features.erase("dotprod");
  return features;
}

// `yield` takes no time on most cores, and a spin is meant to last.
void pause() { asm volatile("isb"); }

// Also rounds to nearest and traps nothing, whatever the caller had set. Denormal halves are kept, as on x86.
FlushDenormals::FlushDenormals() {
  constexpr uint64_t kFlushToZero = uint64_t{1} << 24U;
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  saved_ = static_cast<unsigned>(bits);  // the upper half is reserved
  set_float_control(kFlushToZero);
}

FlushDenormals::~FlushDenormals() { set_float_control(saved_); }

}  // namespace treadle::runtime::cpu

#endif
