#include "schedule/rules/default_schedule.h"

#include "schedule/rules/rules.h"

namespace treadle::schedule {

void apply_default_schedule(Schedule& schedule, const target::Target& target) {
  Scheduler scheduler(schedule, target);
  // Groups that start early crowd onto whichever units are free, which costs a long chain more than the launch.
  if (target.has("early-start") && schedule.choose("gpu.early_start", {0, 1}, is_long_chain(scheduler) ? 0 : 1) == 1)
    schedule.start_early();
  if (!schedule_chain(scheduler) && !schedule_contractions(scheduler))
    schedule_rows(scheduler, scheduler.root_blocks());
}

}  // namespace treadle::schedule
