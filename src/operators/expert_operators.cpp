#include "operators/builder.h"

namespace treadle::operators {

std::vector<Operator> expert_operators() { return {}; }

}  // namespace treadle::operators
