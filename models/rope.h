#pragma once

#include "models/family.h"

namespace treadle::models {

// The rotation of the pass's tokens, for `dim` elements of a head, with the scaling that `settings` name. These are
// a section like "rope_parameters". Refuses an unknown kind.
ops::Rotation rope(const Pass& pass, const import::Checkpoint& checkpoint, const import::Config& settings, int64_t dim);

// The context beyond which LongRoPE takes its long factors; 0 for any other kind.
int64_t long_rope_threshold(const import::Config& config, const import::Config& settings);

// What YaRN multiplies queries and keys by when it stretches positions by `factor`.
double yarn_magnitude(double factor, double mscale = 1);

}  // namespace treadle::models
