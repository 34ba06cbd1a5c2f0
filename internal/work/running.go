package work

import (
	"cmp"
	"slices"
	"time"
)

// Activity is the runs in flight of one piece of work.
type Activity struct {
	Component string    `json:"component"`
	Count     int       `json:"count"`
	Since     time.Time `json:"since"` // when the oldest was admitted
}

// listingLimit is how long a listing may stop the program, to tell who started a goroutine.
const listingLimit = 100 * time.Millisecond

// Running lists the work in flight that keep accepts, oldest first. It takes the
// gate's lock for a few runs at a time, so that a long queue holds up no request.
//
// From the workers stage on it has the strays too, as reported work that dates from then.
func (e *Engine) Running(keep func(kind Kind, reported bool) bool) []Activity {
	e.listing.Lock()
	defer e.listing.Unlock()
	var list []Activity
	places := map[Work]int{}
	for batch := e.older(nil); len(batch) > 0; batch = e.older(batch) {
		for _, r := range batch {
			if !keep(r.Kind, r.reported) {
				continue
			}
			i, known := places[r.Work]
			if !known {
				i, places[r.Work], list = len(list), len(list), append(list, Activity{Component: r.String()})
			}
			list[i].Count, list[i].Since = list[i].Count+1, e.created.Add(r.since)
		}
	}
	if since := e.workersStage(); !since.IsZero() && keep(Goroutine, true) {
		for _, s := range e.StrayFinder().Find(listingLimit) {
			list = append(list, Activity{s.Work().String(), s.Count, since})
		}
	}
	slices.SortFunc(list, func(a, b Activity) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Component, b.Component))
	})
	return list
}

func (e *Engine) workersStage() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.workersSince
}

type listedRun struct {
	Work
	since    time.Duration
	reported bool
}

// older copies the runs that come before the last batch, or for nil the newest.
func (e *Engine) older(batch []listedRun) []listedRun {
	e.mu.Lock()
	defer e.mu.Unlock()
	if batch == nil {
		e.cursor = e.ring.prev
	}
	for batch = batch[:0]; e.cursor != &e.ring && len(batch) < 256; e.cursor = e.cursor.prev {
		batch = append(batch, listedRun{e.cursor.Work(), e.cursor.since, e.cursor.reported})
	}
	return batch
}
