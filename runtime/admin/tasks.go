package admin

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/overview"
	"github.com/lastcall/lastcall/internal/work"
)

const (
	pageSize    = 50
	largestPage = 1000
)

// query chooses a page of tasks.
type query struct {
	text          string // in lower case
	state         overview.State
	offset, limit int
}

func parseQuery(v url.Values) (query, error) {
	word := func(name string) string { return strings.ToLower(strings.TrimSpace(v.Get(name))) }
	q := query{text: word("q"), state: overview.State(word("state")), limit: pageSize}
	if q.state != "" && !slices.Contains(overview.States, q.state) {
		return q, fmt.Errorf("state: want one of %v", overview.States)
	}
	var err error
	if text := word("offset"); text != "" {
		if q.offset, err = strconv.Atoi(text); err != nil || q.offset < 0 {
			return q, fmt.Errorf("offset: want a whole number from 0, not %q", text)
		}
	}
	if text := word("limit"); text != "" {
		if q.limit, err = strconv.Atoi(text); err != nil || q.limit < 0 || q.limit > largestPage {
			return q, fmt.Errorf("limit: want a whole number from 0 to %d, not %q", largestPage, text)
		}
	}
	return q, nil
}

type taskPage struct {
	Total   int                    `json:"total"`
	States  map[overview.State]int `json:"states"` // of all tasks, whatever the query
	Matched int                    `json:"matched"`
	Offset  int                    `json:"offset"`
	Items   []task                 `json:"items"`
}

// apply puts troubled tasks first. Running ones stay among the idle, or rows
// would move all the time.
func (q query) apply(all []overview.Task, now time.Time) (taskPage, []*overview.Task) {
	page := taskPage{Total: len(all), States: map[overview.State]int{}, Offset: q.offset, Items: []task{}}
	counts, ranks := make([]int, len(overview.States)), make([][]*overview.Task, len(overview.States)-1)
	for i := range all {
		t := &all[i]
		state := t.State(now)
		rank := slices.Index(overview.States, state)
		counts[rank]++
		if (q.state == "" || q.state == state) && (q.text == "" || strings.Contains(strings.ToLower(t.Name), q.text)) {
			rank = min(rank, len(ranks)-1)
			ranks[rank] = append(ranks[rank], t)
		}
	}
	for rank, state := range overview.States {
		page.States[state] = counts[rank]
	}
	matched := slices.Concat(ranks...)
	page.Matched = len(matched)
	matched = matched[min(q.offset, len(matched)):]
	return page, matched[:min(q.limit, len(matched))]
}

type task struct {
	Name         string         `json:"name"`
	Schedule     string         `json:"schedule"`
	State        overview.State `json:"state"`
	EveryReplica bool           `json:"every_replica,omitempty"`
	Next         time.Time      `json:"next,omitzero"`
	RunningSince time.Time      `json:"running_since,omitzero"`
	RunningOn    string         `json:"running_on,omitempty"`
	LastSuccess  time.Time      `json:"last_success,omitzero"`
	LastFailure  time.Time      `json:"last_failure,omitzero"`
	LastError    string         `json:"last_error,omitempty"`
	Runs         int            `json:"runs"`
	Failures     int            `json:"failures"`
	Skipped      int            `json:"skipped"`
	Recent       []run          `json:"recent"`
}

type run struct {
	Started time.Time   `json:"started"`
	Seconds float64     `json:"seconds"`
	Outcome ctx.Outcome `json:"outcome"`
	Replica string      `json:"replica,omitempty"`
}

func (b *board) describe(t *overview.Task, now time.Time) task {
	d := task{
		Name: t.Name, Schedule: t.Schedule, State: t.State(now), EveryReplica: t.EveryReplica, Next: t.Next,
		LastSuccess: t.LastSuccess, LastFailure: t.LastFailure, LastError: work.Text(t.LastError),
		Runs: t.Runs, Failures: t.Failures, Skipped: t.Skipped,
	}
	if t.Running {
		d.RunningSince, d.RunningOn = t.Started, t.Replica
	}
	for _, r := range t.History {
		d.Recent = append(d.Recent, run{r.Started, r.Ended.Sub(r.Started).Seconds(), ctx.Outcome(r.Outcome), r.Replica})
	}
	if d.Recent == nil {
		d.Recent = b.strips.of(t.Status)
	}
	return d
}
