//go:build unix

package faultrun

import (
	"maps"
	"os"
	"slices"
	"time"
)

const poisonActions = 3

// poison has a task and an action crash their processes, beside long actions that
// last until it returns. The action is submitted several times. It returns when
// the poisons have been stopped, or plainly will not be.
func (r *faultRun) poison() {
	r.must(os.WriteFile(r.journal+PoisonFile, nil, 0o600))
	r.submit(2, "long", 0)
	r.submit(2, "long with checkpoints", 0)
	for range poisonActions {
		r.submit(1, "poison", 0)
		r.pass(r.lease/2 + r.upTo(2*r.lease))
	}
	var taskCrashes int
	stopped := r.within(time.Minute+15*r.lease, func() bool {
		r.pass(200 * time.Millisecond)
		taskCrashes = Crashes(r.entries())[PoisonTask]
		paused := r.count(`SELECT COUNT(*) FROM lastcall_tasks WHERE name = $1 AND paused`, PoisonTask) == 1
		return (paused || taskCrashes > TaskCrashLimit) &&
			r.count(`SELECT COUNT(*) FROM lastcall_actions WHERE ended IS NULL AND `+plan+` = 'poison'`) == 0
	})
	r.must(os.Remove(r.journal + PoisonFile))
	if !stopped {
		r.Error("the poisons were not stopped in time")
	}
	actionCrashes := Crashes(readLines[Entry](r.fleet, r.journal+ActionsFile))
	if taskCrashes == 0 || len(actionCrashes) != poisonActions {
		r.Error("not every poison crashed a process")
	}
	r.made += 1 + poisonActions
	r.Logf("the poison task crashed %d processes, and the poison actions %v", taskCrashes, slices.Sorted(maps.Values(actionCrashes)))
}
