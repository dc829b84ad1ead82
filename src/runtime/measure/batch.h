// A folder of candidates to check and time, which needs only the runtime.
//
//   batch.json     Batch
//   manifest.json  the model's sizes, its target, and the patterns that stand in for weights
//   NAME.tlib      libraries
//   results.jsonl  a line that names the device, then a line for each Result
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/files.h"

namespace treadle::measure {

// The files of two libraries.
struct Program {
  std::string code;     // has one function
  std::string weights;  // packs what that reads; empty if it reads none

  friend bool operator==(const Program&, const Program&) = default;
};

struct Tensor {
  std::string buffer;
  std::string type;  // "f32", "f16", "bf16", or that of an integer
};

struct Entry {
  Program program;
  // Only the tuner reads these. See records::Trial.
  std::string decisions;
  std::string layout;
  std::string imposed;
};

// Programs that must each give the reference's outputs, and are timed in turn with it.
struct Contest {
  int count = 1;     // tokens
  int position = 0;  // of the first token of each sequence
  int sequences = 1;
  int copies = 1;      // of the weights and the cache, so that a run finds none of them in the processor's caches
  int launches = 1;    // of the function in one run, unless it is slow
  double seconds = 0;  // to spend on timing an entry; with 0, the contest is not run
  std::vector<Tensor> inputs;  // get random numbers
  std::vector<Tensor> outputs;
  Program setup;  // if there is one, it makes the inputs that are indices
  Program reference;
  std::vector<Entry> entries;
  // Only the tuner reads these. With no kernel, the contest is of a whole step, or of one part in `scale` of it.
  std::string kernel;
  std::string size;
  double scale = 1;
  // Only a graph model has these. Its sizes take the place of the count.
  std::vector<int32_t> sizes;
  std::map<std::string, uint64_t> port_bytes;  // at those sizes, by buffer
};

struct Batch {
  std::string target;
  std::string compiler;
  std::vector<Contest> contests;
};

inline constexpr const char* kTimed = "timed";
inline constexpr const char* kWrong = "wrong";
inline constexpr const char* kCrashed = "crashed";
inline constexpr const char* kHung = "hung";
inline constexpr const char* kRefused = "refused";           // by the driver
inline constexpr const char* kNoReference = "no reference";  // which says nothing of the entry

struct Result {
  int contest = 0;
  int entry = 0;
  std::string outcome;
  std::string detail;
  double seconds = 0;  // of one launch of the function
  double reference_seconds = 0;
};

struct Results {
  std::string device;  // empty if nothing has run
  std::string driver;
  std::vector<Result> list;
};

bool is_batch(const Path& folder);
// Removes the results of an earlier batch.
void write_batch(const Path& folder, const Batch& batch);
Batch read_batch(const Path& folder);

// Starts the file, or throws if it holds results of another device.
void start_results(const Path& folder, const std::string& device, const std::string& driver);
void append_result(const Path& folder, const Result& result);
// Leaves out a line that was cut short.
Results read_results(const Path& folder, const Batch& batch);

}  // namespace treadle::measure
