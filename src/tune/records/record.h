// What tuning leaves behind. A kernel is known by the digest of its algorithm, and a schedule by the decisions in
// which it departs from the default, written as TREADLE_SCHEDULE takes them.
#pragma once

#include <string>
#include <vector>

namespace treadle::records {

// Where a measurement holds. Anywhere else it is only a hint.
struct Scope {
  std::string target;
  std::string device;
  std::string driver;  // its version
  std::string compiler;

  friend bool operator==(const Scope&, const Scope&) = default;
};

// One measurement of one candidate.
struct Trial {
  Scope scope;
  std::string kernel;
  std::string size;  // the tokens and the length that it ran with
  std::string decisions;
  std::string layout;   // of the weights, if the candidate changes it
  std::string imposed;  // the same, if another kernel's candidate did; "far" for a check on a long sequence
  std::string outcome;  // see measure::Result
  double seconds = 0;
  double ratio = 0;  // to the default schedule's time
};

// A schedule that was confirmed end to end. With no decisions, the default won.
struct Winner {
  Scope scope;
  std::string kernel;
  std::string name;  // of the kernel and the model, for people
  std::string model;
  std::string decisions;
};

struct Records {
  std::vector<Winner> winners;
  std::vector<Trial> trials;
};

// The one statement of a record's fields, for both the database and exported files.
template <typename Record, typename Visit>
void visit_fields(Record& x, const Visit& field) {
  field("kernel", x.kernel);
  field("target", x.scope.target);
  field("device", x.scope.device);
  field("driver", x.scope.driver);
  field("compiler", x.scope.compiler);
  field("decisions", x.decisions);
  if constexpr (requires { x.outcome; }) {
    field("size", x.size);
    field("layout", x.layout);
    field("imposed", x.imposed);
    field("outcome", x.outcome);
    field("seconds", x.seconds);
    field("ratio", x.ratio);
  } else {
    field("name", x.name);
    field("model", x.model);
  }
}

}  // namespace treadle::records
