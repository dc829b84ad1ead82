// A record names its kernel only by a digest, so the kernels are found by building the record's model.
#include <algorithm>
#include <sstream>

#include "compiler/model.h"
#include "compiler/winners.h"
#include "lower/lower.h"
#include "schedule/rules/default_schedule.h"
#include "support/testing.h"
#include "tune/records/record_file.h"

namespace treadle::tune {
namespace {

// The inverse of compiler::scope_of.
target::Target target_of(const records::Scope& scope) {
  std::istringstream words(scope.target);
  std::string word;
  words >> word;
  target::Target target = target::targets_named(word).front();
  target.name = word;
  for (int* number : {&target.compute_units, &target.subgroup_size, &target.max_threads, &target.max_shared_bytes}) {
    words >> word;
    *number = std::stoi(word.substr(word.find('=') + 1));
  }
  target.features.clear();
  while (words >> word) target.features.insert(word);
  return target;
}

// Returns how many of the winners are for a kernel of the model. Throws if one of those does not schedule and lower.
int check_winners(const Path& config, const target::Target& target, const std::vector<records::Winner>& winners) {
  const import::Checkpoint checkpoint = import::open_checkpoint(config, false);
  const compiler::Model model(checkpoint, {.quantization = "q4_0", .random_weights = true}, target);
  std::map<std::string, const relax::Call*> calls;
  for (const compiler::FusedGraph& graph : model.graphs) {
    for (const relax::Call& call : graph.calls) calls.try_emplace(compiler::kernel_digest(call), &call);
  }
  int found = 0;
  for (const records::Winner& winner : winners) {
    if (!calls.contains(winner.kernel)) continue;
    const schedule::Decisions decisions = compiler::parse_decisions(winner.decisions, winner.name);
    schedule::Schedule schedule(calls[winner.kernel]->kernel, decisions);
    apply_default_schedule(schedule, target);
    for (const auto& [name, value] : decisions) {
      if (std::ranges::count(schedule.choices(), name, &schedule::Choice::decision) == 0)
        fail(winner.name, " has no decision ", name);
    }
    lower::lower(schedule.kernel(), target);
    ++found;
  }
  return found;
}

TEST(ShippedRecords, AreCurrentAndStillSchedule) {
  SKIP_WITHOUT_TEST_DATA();
  std::map<std::pair<std::string, std::string>, std::vector<records::Winner>> groups;
  for (const records::Winner& winner : records::shipped_winners()) {
    EXPECT_EQ(compiler::scope_of(target_of(winner.scope), nullptr).compiler, winner.scope.compiler) << winner.name;
    groups[{winner.model, winner.scope.target}].push_back(winner);
  }
  if (groups.empty()) GTEST_SKIP() << "tuning/ holds no records";
  for (const auto& [key, winners] : groups) {
    int found = 0;
    for (const auto& config : std::filesystem::directory_iterator(test::test_data() / "configs")) {
      if (lowercase(key.first).find(lowercase(config.path().filename().native())) == std::string::npos) continue;
      found += check_winners(config.path(), target_of(winners[0].scope), winners);
    }
    EXPECT_GT(found, 0) << "no record of " << key.first << " is for a kernel that it has on " << key.second;
  }
}

TEST(ShippedRecords, TheCheckFindsAStaleOne) {
  SKIP_WITHOUT_TEST_DATA();
  const Path config = test::test_data() / "stories260K";
  const target::Target target = target_of(compiler::scope_of(target::targets_named("cpu").front(), nullptr));
  const import::Checkpoint checkpoint = import::open_checkpoint(config, false);
  const compiler::Model model(checkpoint, {.quantization = "q4_0", .random_weights = true}, target);
  records::Winner winner{.kernel = compiler::kernel_digest(model.graphs[0].calls.back())};
  EXPECT_EQ(check_winners(config, target, {winner}), 1);
  winner.decisions = "gone=1";
  EXPECT_ERROR(check_winners(config, target, {winner}), "gone");
}

}  // namespace
}  // namespace treadle::tune
