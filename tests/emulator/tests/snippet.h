// Runs a few lines of assembly as a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace treadle::emulator {

// v0 to v31 of each thread of one workgroup.
using Threads = std::vector<std::array<uint32_t, 32>>;

// The kernel is named "snippet". It has 40 vector registers and 1024 bytes of LDS, and on gfx942 16 accumulators.
// In `body`, s[4:5] points to the Threads, v32 is the thread's id, and v33 is its offset in the Threads.
std::string assemble(const std::string& gpu, const std::string& body);

// Gives the registers as `body` leaves them.
Threads run(const std::string& gpu, const std::string& body, Threads threads);

}  // namespace treadle::emulator
