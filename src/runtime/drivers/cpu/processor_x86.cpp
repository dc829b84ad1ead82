#ifdef __x86_64__

#include <cpuid.h>
#include <xmmintrin.h>

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/drivers/cpu/processor.h"
#include "support/error.h"

namespace treadle::runtime::cpu {
namespace {

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };

// Zeros for a leaf that the processor lacks.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> registers{};
  __get_cpuid_count(leaf, subleaf, &registers[kEax], &registers[kEbx], &registers[kEcx], &registers[kEdx]);
  return registers;
}

// Sets of registers that the system must save when it switches threads.
constexpr unsigned kYmmState = 0x06;
constexpr unsigned kZmmState = 0xE6;

unsigned saved_state() {
  if ((cpuid(1)[kEcx] & bit_OSXSAVE) == 0) return 0;
  unsigned low = 0;
  asm("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

// Each level is a bit, since AVX-VNNI and AVX-512 come without each other.
enum Level : uint8_t { kAvx2 = 1, kAvxVnni = 2, kAvx512 = 4, kAvx512Vnni = 8 };

struct Feature {
  const char* name;
  Level level;
  unsigned leaf;
  unsigned subleaf;
  Register in;
  unsigned bit;
  unsigned state;
};

constexpr std::array<Feature, 9> kFeatures = {{
    {"fma", kAvx2, 1, 0, kEcx, bit_FMA, kYmmState},
    {"f16c", kAvx2, 1, 0, kEcx, bit_F16C, kYmmState},
    {"avx2", kAvx2, 7, 0, kEbx, bit_AVX2, kYmmState},
    {"avxvnni", kAvxVnni, 7, 1, kEax, bit_AVXVNNI, kYmmState},
    {"avx512f", kAvx512, 7, 0, kEbx, bit_AVX512F, kZmmState},
    {"avx512dq", kAvx512, 7, 0, kEbx, bit_AVX512DQ, kZmmState},
    {"avx512bw", kAvx512, 7, 0, kEbx, bit_AVX512BW, kZmmState},
    {"avx512vl", kAvx512, 7, 0, kEbx, bit_AVX512VL, kZmmState},
    {"avx512vnni", kAvx512Vnni, 7, 0, kEcx, bit_AVX512VNNI, kZmmState},
}};

unsigned levels_up_to(std::string_view level) {
  if (level == "baseline") return 0;
  if (level == "avx2") return kAvx2;
  if (level == "avxvnni") return kAvx2 | kAvxVnni;
  if (level == "avx512") return kAvx2 | kAvx512;
  if (level == "avx512vnni") return kAvx2 | kAvx512 | kAvx512Vnni;
  fail("TREADLE_CPU_FEATURES is '", level, "'; unset it, or choose baseline, avx2, avxvnni, avx512 or avx512vnni");
}

}  // namespace

std::string processor_name() {
  std::string name;
  for (unsigned leaf = 0x80000002; leaf <= 0x80000004; ++leaf) {
    for (const char letter : std::bit_cast<std::array<char, 16>>(cpuid(leaf))) {
      if (letter != '\0' && (letter != ' ' || !name.empty())) name += letter;
    }
  }
  name.erase(name.find_last_not_of(' ') + 1);
  return name.empty() ? "x86-64 processor" : name;
}

std::set<std::string> processor_features() {
  std::set<std::string> features = {"x86-64"};
  const unsigned state = saved_state();
  for (const Feature& feature : kFeatures) {
    const bool is_present = (cpuid(feature.leaf, feature.subleaf)[feature.in] & feature.bit) != 0;
    if (is_present && (state & feature.state) == feature.state) features.insert(feature.name);
  }
  return features;
}

std::set<std::string> limit_features(std::set<std::string> features, std::string_view level) {
  const unsigned kept = levels_up_to(level);
  for (const Feature& feature : kFeatures) {
    if ((kept & feature.level) == 0) features.erase(feature.name);
  }
  return features;
}

void pause() { _mm_pause(); }

// Also rounds to nearest and traps nothing, whatever the caller had set.
FlushDenormals::FlushDenormals() : saved_(_mm_getcsr()) {
  constexpr unsigned kDenormalsAreZero = 0x40;
  _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero);
}

FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_); }

}  // namespace treadle::runtime::cpu

#endif
