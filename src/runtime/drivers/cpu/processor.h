// What this processor can do. Each architecture has a processor_NAME.cpp.
#pragma once

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "The CPU driver knows only x86-64 and AArch64."
#endif

#include <set>
#include <string>
#include <string_view>

namespace treadle::runtime::cpu {

std::string processor_name();

// Those of DeviceInfo::features that both the processor and the system support.
std::set<std::string> processor_features();

// Drops what is above `level`: "baseline", "avx2", "avxvnni", "avx512" or "avx512vnni"; on Arm, "baseline",
// "dotprod" or "i8mm". Throws if it is none of them.
std::set<std::string> limit_features(std::set<std::string> features, std::string_view level);

// Tells the processor that this thread is spinning.
void pause();

// While one lives, its thread treats denormal floats as zero. They would take a hundred times as long.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  unsigned saved_;
};

}  // namespace treadle::runtime::cpu
