// The limits that a kernel's time is compared with.
#pragma once

#include "runtime/drivers/driver.h"

namespace treadle::cli {

// For each second; 0 if unknown.
struct Peaks {
  double bytes = 0;
  double vector_operations = 0;
  double byte_operations = 0;  // in integer dot instructions
  double matrix_operations = 0;
  std::string source;
};

// The maker's figures where the compiler knows the device, under any driver. Otherwise it measures for a moment.
Peaks peaks_of(runtime::Device& device);

}  // namespace treadle::cli
