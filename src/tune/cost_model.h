// Predicts the logarithm of a candidate's time over the default's. It trusts the analytic estimate as far as the
// measurements bear it out, and learns the rest with a Gaussian process.
#pragma once

#include <vector>

namespace treadle::tune {

class CostModel {
 public:
  struct Sample {
    std::vector<double> features;  // a step of 1 in any of them should matter about equally
    double prior = 0;              // the estimate; 0 if there is none
    double value = 0;
  };
  struct Prediction {
    double mean = 0;
    double deviation = 0;
  };

  explicit CostModel(std::vector<Sample> samples);

  Prediction predict(const std::vector<double>& features, double prior) const;

 private:
  // Solves factor_ * x = the covariances of `features` with the samples that factor_ has rows for.
  std::vector<double> whiten(const std::vector<double>& features) const;

  std::vector<Sample> samples_;
  double trust_ = 0;
  double offset_ = 0;
  std::vector<std::vector<double>> factor_;  // Cholesky's, by rows
  std::vector<double> residuals_;            // whitened
};

}  // namespace treadle::tune
