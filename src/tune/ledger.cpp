#include "tune/ledger.h"

#include <algorithm>

#include "compiler/winners.h"
#include "support/error.h"
#include "tune/records/record_file.h"

namespace treadle::tune {
namespace {

constexpr size_t kForeignTrialsTried = 3;

std::string driver_of(const records::Scope& scope) { return scope.target.substr(0, scope.target.find_first_of(": ")); }

}  // namespace

Ledger::Ledger(records::Scope scope, bool is_carried) : database_(compiler::database_file()), scope_(std::move(scope)) {
  if (!is_carried || !scope_.device.empty()) return;
  for (const records::Trial& trial : database_.trials()) {
    if (trial.scope.target == scope_.target && trial.scope.compiler == scope_.compiler) scope_ = trial.scope;
  }
}

void Ledger::recall(Subject& subject) const {
  std::vector<records::Winner> winners = database_.winners();
  winners.insert(winners.end(), records::shipped_winners().begin(), records::shipped_winners().end());
  for (Task& task : subject.tasks) {
    const auto hint = [&](const auto& record) {
      if ((driver_of(record.scope) == "cpu") == subject.target.is_gpu()) return;
      task.search.suggest_if_it_fits(compiler::parse_decisions(record.decisions, compiler::database_file().native()));
    };
    for (const records::Winner& winner : winners) {
      if (winner.kernel == task.digest && !winner.decisions.empty()) hint(winner);
    }
    std::vector<records::Trial> foreign;
    for (records::Trial& trial : database_.trials(task.digest)) {
      if (trial.scope == scope_ && trial.size == task.size()) {
        subject.learn(trial);
      } else if (trial.outcome == measure::kTimed && trial.imposed.empty() && trial.ratio < 1) {
        foreign.push_back(std::move(trial));
      }
    }
    std::ranges::sort(foreign, {}, &records::Trial::ratio);
    foreign.resize(std::min(foreign.size(), kForeignTrialsTried));
    std::ranges::for_each(foreign, hint);
  }
}

void Ledger::add_trials(Subject& subject, const measure::Batch& batch, const measure::Results& results,
                        Outcome& outcome) {
  records::Records records;
  for (const measure::Result& result : results.list) {
    const measure::Contest& contest = batch.contests[result.contest];
    const measure::Entry& entry = contest.entries[result.entry];
    if (result.outcome == measure::kNoReference) {
      ++outcome.unchecked;
      outcome.problem = result.detail;
    }
    if (contest.kernel.empty() || result.outcome == measure::kNoReference) continue;
    const Task* task = subject.find(contest.kernel);
    if (task == nullptr || task->size() != contest.size) {
      fail("the batch was written for another model or workload. Give the model and flags that wrote it.");
    }
    const bool is_timed = result.outcome == measure::kTimed;
    if (entry.imposed.empty() && !task->search.has_result(compiler::parse_decisions(entry.decisions, "the batch")))
      ++outcome.trials;
    if (!is_timed) ++outcome.rejected[result.outcome];
    records.trials.push_back({scope_, contest.kernel, contest.size, entry.decisions, entry.layout, entry.imposed,
                              result.outcome, result.seconds,
                              is_timed ? result.seconds / result.reference_seconds : 0});
    subject.learn(records.trials.back());
  }
  database_.add(records);
}

void Ledger::add_winners(const Subject& subject, const Winners& winners) {
  records::Records records;
  for (const Task& task : subject.tasks) {
    const bool won = winners.contains(task.digest);
    if (!won && !subject.incumbents.contains(task.digest)) continue;
    records.winners.push_back({scope_, task.digest, task.call->kernel.name, subject.model.manifest.name,
                               won ? compiler::format_decisions(winners.at(task.digest)) : ""});
  }
  database_.add(records);
}

}  // namespace treadle::tune
