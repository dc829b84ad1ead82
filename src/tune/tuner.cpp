#include "tune/tuner.h"

#include <algorithm>
#include <cmath>

#include "compiler/cache_root.h"
#include "compiler/draft_folder.h"
#include "compiler/winners.h"
#include "ir/print.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/temporary_folder.h"
#include "tune/allot_trials.h"
#include "tune/confirmation.h"
#include "tune/estimate_time.h"
#include "tune/kernel_contests.h"
#include "tune/ledger.h"
#include "tune/run_measurer.h"
#include "tune/select_winners.h"

namespace treadle::tune {
namespace {

constexpr size_t kLargestRound = 96;
// Too little to build and time anything.
constexpr double kLeastRoundSeconds = 0.7;

class Tuner {
 public:
  Tuner(const compiler::Program& model, const Request& request, Ledger& ledger)
      : request_(request),
        ledger_(ledger),
        subject_(model, request.target, request.workload, compiler::winners_for(ledger.scope()),
                 request.device && !request.target.is_gpu() ? request.device->compute_units : 0, experiment_),
        allotter_(subject_, experiment_.kernel) {
    ledger.recall(subject_);
    // To reach the default's code is no duplicate for a search that does not know it.
    if (!experiment_.start.empty()) return;
    for (Task& task : subject_.tasks)
      task.by_code[compiler::digest(to_string(subject_.untuned.kernel(*task.call)))] = {};
  }

  void on_device() {
    const TemporaryFolder temporary;
    BatchFolder folder(subject_, temporary.path());
    const double reserve = std::clamp(request_.budget * 0.15, std::min(request_.budget / 2, 2.0), 20.0);
    const double end = request_.budget - reserve;
    for (bool is_last = false; !is_last && !until(end - kLeastRoundSeconds)();) {
      const double start = now();
      // The end of the search goes to timing the leaders again.
      const double length = std::clamp(request_.budget / 10, 2.0, 12.0);
      const std::vector<Candidate> round =
          plan_round(std::min(length, (end - start) * 0.6), until(start + (end - start) / 2), is_last);
      double expected = 0;
      for (const Candidate& candidate : round) expected += allotter_.cost(*candidate.task);
      run(folder, kernel_contests(subject_, folder, round, outcome_.pruned, until(now() + (end - now()) * 0.6)),
          until(end));
      allotter_.observe(expected, now() - start);
      report_progress();
    }
    if (request_.interrupted()) return;
    request_.progress("Confirming end to end");
    // A run may pass its budget by a tenth and 5 seconds, of which some go to ending it.
    const Stop stop = until(request_.budget * 1.07 + 3.5);
    run(folder, step_contests(subject_, folder, std::max(reserve, 3.0), stop), stop);
  }

  void by_model() {
    outcome_.modelled = true;
    const TemporaryFolder temporary;
    BatchFolder folder(subject_, temporary.path());
    const Stop stop = until(request_.budget);
    while (!stop()) {
      const auto wanted = allot(std::clamp(request_.budget / 10, 2.0, 12.0));
      if (wanted.empty()) break;
      const std::vector<Candidate> round = find_candidates(subject_, wanted, outcome_.pruned, stop);
      for (const measure::Contest& contest : kernel_contests(subject_, folder, round, outcome_.pruned, stop)) {
        model_contest(folder, contest, round, stop);
      }
      report_progress();
    }
    in_use_ = select_winners(subject_, false);
    for (const Task& task : subject_.tasks) {
      for (size_t phase = 0; phase < kPhases.size(); ++phase) {
        outcome_.untuned[phase] += task.calls[phase] * task.modelled;
        outcome_.tuned[phase] += task.calls[phase] * task.modelled * used_by(task).ratio;
      }
    }
  }

  void take_in(const measure::Batch& batch, const measure::Results& results) {
    ledger_.add_trials(subject_, batch, results, outcome_);
    const std::optional<Verdict> verdict = read_verdict(subject_, batch, results);
    Winners standing = verdict ? verdict->winners : subject_.incumbents;
    std::erase_if(standing, [&](const auto& winner) {
      const Task* task = subject_.find(winner.first);
      return task == nullptr || task->search.is_rejected(winner.second);
    });
    if (verdict || standing != subject_.incumbents) ledger_.add_winners(subject_, standing);
    subject_.incumbents = in_use_ = standing;
    if (!verdict) return;
    outcome_.confirmed = true;
    outcome_.untuned = verdict->untuned;
    outcome_.tuned = verdict->tuned;
  }

  // What has won so far is confirmed first, and new candidates follow for as long as the budget lets them be built.
  void write_batch() {
    compiler::DraftFolder draft(request_.write_batch);
    BatchFolder folder(subject_, draft.path());
    const Stop stop = until(request_.budget);
    std::vector<measure::Contest> contests;
    if (select_winners(subject_, true) != subject_.incumbents)
      contests = step_contests(subject_, folder, 10, request_.interrupted);
    bool is_last = false;
    for (size_t written = 0; !is_last && !stop() && written < 4 * kLargestRound; asks_again_ = false) {
      const double left = request_.budget - now();
      const std::vector<Candidate> round = plan_round(std::min(left, 10.0), until(now() + left / 2), is_last);
      for (measure::Contest& contest : kernel_contests(subject_, folder, round, outcome_.pruned, stop))
        contests.push_back(std::move(contest));
      written += round.size();
      planned_ += static_cast<int>(round.size());
    }
    for (const measure::Contest& contest : contests) outcome_.written += static_cast<int>(contest.entries.size());
    folder.write({ledger_.scope().target, ledger_.scope().compiler, contests});
    draft.commit();
  }

  Outcome finish() {
    outcome_.device = ledger_.scope().device;
    for (const Task& task : subject_.tasks) {
      const std::vector<Leader> leaders = task.search.leaders();
      outcome_.kernels.push_back({task.call->kernel.name, subject_.share(task), subject_.seconds(task),
                                  static_cast<int>(leaders.size()), leaders.empty() ? Leader() : leaders.front(),
                                  used_by(task)});
    }
    std::ranges::stable_sort(outcome_.kernels, std::greater(), &KernelOutcome::share);
    return outcome_;
  }

 private:
  double now() const { return request_.clock.seconds(); }
  Stop until(double seconds) const {
    return [this, seconds] { return request_.interrupted() || now() >= seconds; };
  }

  std::map<Task*, size_t> allot(double seconds) {
    return allotter_.allot(
        seconds, std::clamp<int64_t>(int64_t{experiment_.trials} - outcome_.trials - planned_, 0, kLargestRound));
  }

  std::vector<Candidate> plan_round(double seconds, const Stop& stop, bool& is_last) {
    std::vector<Candidate> round = asks_again_ ? open_questions(subject_) : std::vector<Candidate>();
    schedule_candidates(subject_, round, stop);
    std::erase_if(round, [](const Candidate& candidate) { return !candidate.scheduled; });
    for (const Candidate& candidate : round) seconds -= allotter_.cost(*candidate.task) / 2;
    if (seconds <= 0) return round;
    const auto wanted = allot(seconds);
    is_last = wanted.empty() && (round.empty() || ++idle_rounds_ == 4);
    for (Candidate& candidate : find_candidates(subject_, wanted, outcome_.pruned, stop))
      round.push_back(std::move(candidate));
    share_leaders();
    return round;
  }

  // What suits one kernel often suits those that the same rule schedules, such as the same product in the last layer.
  void share_leaders() {
    if (experiment_.random) return;
    for (const Task& task : subject_.tasks) {
      const std::vector<Leader> leaders = task.search.leaders();
      if (leaders.empty() || leaders.front().bound > 0.98) continue;
      for (Task& other : subject_.tasks) {
        if (&other != &task && other.step->count == task.step->count)
          other.search.suggest_if_it_fits(leaders.front().decisions);
      }
    }
  }

  void run(const BatchFolder& folder, std::vector<measure::Contest> contests, const Stop& stop) {
    if (contests.empty() || stop()) return;
    const measure::Batch batch{ledger_.scope().target, ledger_.scope().compiler, std::move(contests)};
    folder.write(batch);
    run_measurer(folder.path(), request_.device->id(), request_.threads, stop);
    take_in(batch, read_results(folder.path(), batch));
  }

  // With the occupancy that the compiled code has, which the search's first estimate could not know.
  void model_contest(const BatchFolder& folder, const measure::Contest& contest, std::span<const Candidate> round,
                     const Stop& stop) {
    Task& task = *subject_.find(contest.kernel);
    const auto seconds_of = [&](const compiler::ScheduledModel& scheduled, const measure::Program& program) {
      return estimate_time(lower::lower(scheduled.kernel(*task.call), subject_.target), task.work, *task.step,
                           subject_.machine, folder.result(program)->occupancy)
          .seconds;
    };
    task.modelled = seconds_of(subject_.untuned, contest.reference);
    for (const Candidate& candidate : round) {
      const auto entry = std::ranges::find(contest.entries, compiler::format_decisions(candidate.decisions),
                                           &measure::Entry::decisions);
      if (candidate.task != &task || entry == contest.entries.end() || (stop() && now() > request_.budget + 2))
        continue;
      task.search.observe(candidate.decisions, candidate.layout,
                          seconds_of(*candidate.scheduled, entry->program) / task.modelled);
      ++outcome_.trials;
    }
  }

  Leader used_by(const Task& task) const {
    const auto found = in_use_.find(task.digest);
    return found == in_use_.end() ? Leader()
                                  : Leader{.decisions = found->second, .ratio = task.search.ratio_of(found->second)};
  }

  void report_progress() const {
    double ratio = 0;
    for (const Task& task : subject_.tasks) {
      const std::vector<Leader> leaders = task.search.leaders();
      ratio += subject_.share(task) * (leaders.empty() ? 1 : std::min(leaders.front().bound, 1.0));
    }
    request_.progress(cat(std::lround(now()), " of ", std::lround(request_.budget), " s: ", outcome_.trials,
                          " trials, about ", std::lround(100 / ratio - 100), "% faster so far"));
  }

  const Experiment experiment_ = experiment_from_environment();
  const Request& request_;
  Ledger& ledger_;
  Subject subject_;
  Allotter allotter_;
  Outcome outcome_;
  Winners in_use_ = subject_.incumbents;
  int planned_ = 0;  // candidates written but not run
  int idle_rounds_ = 0;
  bool asks_again_ = true;
};

void check_replaceable(const Path& folder) {
  std::error_code problem;
  if (!std::filesystem::exists(folder, problem)) return;
  bool is_ours = std::filesystem::is_directory(folder, problem) &&
                 (measure::is_batch(folder) || std::filesystem::is_empty(folder, problem));
  for (const auto& entry : std::filesystem::directory_iterator(folder, problem)) {
    const Path name = entry.path().filename();
    is_ours &=
        name.extension() == ".tlib" || name == "batch.json" || name == "manifest.json" || name == "results.jsonl";
  }
  if (!is_ours) fail(folder, ": it holds more than a batch, and that would be lost. Choose an empty or new folder.");
}

}  // namespace

Outcome tune(const compiler::Program& model, const Request& request) {
  if (!request.write_batch.empty()) check_replaceable(request.write_batch);
  records::Scope scope = compiler::scope_of(request.target, request.device ? &*request.device : nullptr);
  measure::Batch batch;
  measure::Results results;
  if (const Path& folder = request.read_batch; !folder.empty()) {
    batch = measure::read_batch(folder);
    results = read_results(folder, batch);
    if (batch.target != scope.target || batch.compiler != scope.compiler) {
      fail(folder, ": this batch is for ", batch.target.substr(0, batch.target.find(' ')), " and Treadle ",
           batch.compiler, ". Give the flags that wrote it, to the same Treadle.");
    }
    if (results.list.empty())
      fail(folder, ": it has no results yet. Run `treadle-measure ", folder, "` on the device.");
    scope.device = results.device;
    scope.driver = results.driver;
  }
  const bool is_carried = !request.read_batch.empty() || !request.write_batch.empty();
  Ledger ledger(scope, is_carried);
  Tuner tuner(model, request, ledger);
  if (!request.read_batch.empty()) tuner.take_in(batch, results);
  if (!request.write_batch.empty()) tuner.write_batch();
  if (!is_carried) request.device ? tuner.on_device() : tuner.by_model();
  return tuner.finish();
}

}  // namespace treadle::tune
