#include "runtime/drivers/driver.h"

#include "support/text.h"

namespace treadle::runtime {

std::string DeviceInfo::id() const { return driver == "cpu" ? driver : cat(driver, ':', index); }

}  // namespace treadle::runtime
