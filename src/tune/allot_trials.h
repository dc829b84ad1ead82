// Shares a round's time among the kernels, by their part in the workload and by how much each may still gain.
#pragma once

#include "tune/subject.h"

namespace treadle::tune {

class Allotter {
 public:
  Allotter(Subject& subject, std::string only) : subject_(subject), only_(std::move(only)) {}

  // How many new candidates each kernel gets; empty if all spaces are used up. A round has at least one candidate.
  std::map<Task*, size_t> allot(double seconds, size_t most);
  // The seconds that one more trial of the kernel is expected to take.
  double cost(const Task& task) const;
  // Corrects later expectations.
  void observe(double expected, double taken);

 private:
  Subject& subject_;
  std::string only_;  // see Experiment::kernel
  std::map<const Task*, double> spent_;
  double pace_ = 1;
};

}  // namespace treadle::tune
