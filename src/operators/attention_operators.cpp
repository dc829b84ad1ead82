#include "operators/builder.h"

namespace treadle::operators {

std::vector<Operator> attention_operators() { return {}; }

}  // namespace treadle::operators
