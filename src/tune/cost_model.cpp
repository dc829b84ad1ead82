#include "tune/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace treadle::tune {
namespace {

constexpr double kNoise = 0.03;
// The typical effect of one decision alone, and of all of them together.
constexpr double kOwnEffect = 0.08;
constexpr double kJointEffect = 0.12;
constexpr double kReach = 1.3;  // how far apart features are still alike
// Before any measurement, and the weight of that belief.
constexpr double kFirstTrust = 0.5;
constexpr double kFirstTrustWeight = 0.1;

double covariance(const std::vector<double>& a, const std::vector<double>& b) {
  double sum = 0;
  double product = 1;
  for (size_t i = 0; i < a.size(); ++i) {
    const double distance = (a[i] - b[i]) / kReach;
    const double likeness = distance == 0 ? 1 : std::exp(-distance * distance / 2);
    sum += likeness;
    product *= likeness;
  }
  return kOwnEffect * kOwnEffect * sum + kJointEffect * kJointEffect * product;
}

double dot(const std::vector<double>& shorter, const std::vector<double>& longer) {
  return std::inner_product(shorter.begin(), shorter.end(), longer.begin(), 0.0);
}

}  // namespace

CostModel::CostModel(std::vector<Sample> samples) : samples_(std::move(samples)) {
  double agreement = kFirstTrust * kFirstTrustWeight;
  double weight = kFirstTrustWeight;
  for (const Sample& sample : samples_) {
    agreement += sample.prior * sample.value;
    weight += sample.prior * sample.prior;
  }
  trust_ = std::clamp(agreement / weight, 0.0, 1.0);
  for (const Sample& sample : samples_)
    offset_ += (sample.value - trust_ * sample.prior) / static_cast<double>(samples_.size());

  for (const Sample& sample : samples_) {
    std::vector<double> row = whiten(sample.features);
    const double diagonal = std::sqrt(covariance(sample.features, sample.features) + kNoise * kNoise - dot(row, row));
    residuals_.push_back((sample.value - trust_ * sample.prior - offset_ - dot(row, residuals_)) / diagonal);
    row.push_back(diagonal);
    factor_.push_back(std::move(row));
  }
}

std::vector<double> CostModel::whiten(const std::vector<double>& features) const {
  std::vector<double> x;
  for (size_t i = 0; i < factor_.size(); ++i) {
    x.push_back((covariance(features, samples_[i].features) - dot(x, factor_[i])) / factor_[i][i]);
  }
  return x;
}

CostModel::Prediction CostModel::predict(const std::vector<double>& features, double prior) const {
  const std::vector<double> x = whiten(features);
  return {offset_ + trust_ * prior + dot(x, residuals_),
          std::sqrt(std::max(covariance(features, features) - dot(x, x), 0.0))};
}

}  // namespace treadle::tune
