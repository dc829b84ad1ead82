#include "operators/builder.h"

namespace treadle::operators {

std::vector<Operator> convolution_operators() { return {}; }

}  // namespace treadle::operators
