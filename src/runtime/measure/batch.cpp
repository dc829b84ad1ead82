#include "runtime/measure/batch.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/json.h"

namespace treadle::measure {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, code, weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tensor, buffer, type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Entry, program, decisions, layout, imposed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Contest, count, position, sequences, copies, launches, seconds, inputs,
                                                outputs, setup, reference, entries, kernel, size, scale, sizes,
                                                port_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Batch, target, compiler, contests)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, contest, entry, outcome, detail, seconds, reference_seconds)

namespace {

using Object = nlohmann::json;

constexpr int kFormat = 1;
constexpr const char* kBatchFile = "batch.json";
constexpr const char* kResultsFile = "results.jsonl";

std::string line_of(const Object& object) {
  return object.dump(-1, ' ', false, Object::error_handler_t::replace) + '\n';
}

void check_format(const Path& file, const Object& object, const char* key) {
  if (const int format = object.at(key).get<int>(); format != kFormat) {
    fail(file, ": has format ", format, ", and this Treadle reads format ", kFormat,
         "; use the same version of Treadle on both machines");
  }
}

Results read_header(const Path& file, std::istream& lines) {
  std::string line;
  if (!std::getline(lines, line)) return {};
  try {
    const Object header = Object::parse(line);
    check_format(file, header, "treadle_results");
    return {header.at("device").get<std::string>(), header.at("driver").get<std::string>()};
  } catch (const Object::exception&) {
    fail(file, ": these are not results of treadle-measure; delete the file and measure again");
  }
}

void append(const Path& file, const std::string& text) {
  std::ofstream output(file, std::ios::app);
  if (!(output << text << std::flush)) fail(file, ": cannot be written; put the batch in a writable folder");
}

}  // namespace

bool is_batch(const Path& folder) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(folder / kBatchFile, ignored);
}

void write_batch(const Path& folder, const Batch& batch) {
  std::filesystem::remove(folder / kResultsFile);
  Object object = batch;
  object["treadle_batch"] = kFormat;
  write_file(folder / kBatchFile, line_of(object));
}

Batch read_batch(const Path& folder) {
  if (!is_batch(folder))
    fail(folder, ": not a batch: it has no ", kBatchFile, "; `treadle tune --write-batch` makes one");
  const Path file = folder / kBatchFile;
  try {
    const Object object = Object::parse(read_file(file));
    check_format(file, object, "treadle_batch");
    const auto batch = object.get<Batch>();
    for (const Contest& c : batch.contests) {
      if (std::min({c.count, c.sequences, c.copies, c.launches}) < 1 || c.position < 0 || c.position > 1 << 30) {
        fail(file, ": a size is out of range; write the batch again");
      }
    }
    return batch;
  } catch (const Object::exception&) {
    fail(file, ": the file is damaged; copy or write the batch again");
  }
}

void start_results(const Path& folder, const std::string& device, const std::string& driver) {
  const Path file = folder / kResultsFile;
  std::ifstream lines(file);
  const Results earlier = read_header(file, lines);
  if (earlier.device.empty()) {
    return write_file(file, line_of({{"treadle_results", kFormat}, {"device", device}, {"driver", driver}}));
  }
  if (earlier.device != device || earlier.driver != driver) {
    fail(file, ": holds results of another device or driver (", earlier.device, "); delete it to measure here");
  }
  if (!read_file(file).ends_with('\n')) append(file, "\n");
}

void append_result(const Path& folder, const Result& result) { append(folder / kResultsFile, line_of(result)); }

Results read_results(const Path& folder, const Batch& batch) {
  const Path file = folder / kResultsFile;
  std::ifstream lines(file);
  Results results = read_header(file, lines);
  for (std::string line; std::getline(lines, line);) {
    Result result;
    try {
      result = Object::parse(line).get<Result>();
    } catch (const Object::exception&) {
      continue;
    }
    const bool has_times = result.seconds > 0 && result.reference_seconds > 0;
    if (static_cast<size_t>(result.contest) >= batch.contests.size() ||
        static_cast<size_t>(result.entry) >= batch.contests[result.contest].entries.size() ||
        (result.outcome == kTimed && !has_times)) {
      fail(file, ": these results are not of this batch; delete the file and measure again");
    }
    results.list.push_back(std::move(result));
  }
  return results;
}

}  // namespace treadle::measure
