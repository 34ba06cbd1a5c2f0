package shutdown

import (
	"slices"
	"time"
)

// Progress is a shutdown as it stands.
type Progress struct {
	Stage   Stage
	Cause   string
	Entered [Close + 1]time.Time // by stage; zero before Notice, and for those to come

	// The ends of the drain wait, the budget and the close grace.
	DrainEnd, BudgetEnd, Exit time.Time

	Awaited    []Activity // the part of Running that this stage waits for
	Unfinished []Unfinished
}

// Progress is for whoever shows a shutdown while it lasts. Before the notice it
// has only the stage, and what Incomplete has recorded.
func (sd *Coordinator) Progress() Progress {
	sd.mu.Lock()
	p := Progress{
		Stage: sd.Stage(), Cause: sd.cause, Entered: sd.entered, Unfinished: slices.Clone(sd.unfinished),
		DrainEnd: sd.timeline.drained, BudgetEnd: sd.timeline.spent, Exit: sd.timeline.hard,
	}
	sd.mu.Unlock()
	if p.Stage >= Listeners {
		p.Awaited = sd.activities(func(r *Run) bool {
			return p.Stage == Workers || p.Stage == Listeners && r.work().rule().listener || p.Stage == Close && !r.named
		})
	}
	return p
}
