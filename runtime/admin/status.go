package admin

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/lastcall/lastcall/internal/overview"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/shutdown"
)

const (
	listed     = 50 // bounds each list other than that of the tasks, which has pages
	operations = 10
)

// board answers /status and the controls.
type board struct {
	overview.Source
	strips  *strips
	started time.Time
}

func serveStatus(s *Server, source overview.Source) {
	b := &board{source, newStrips(source.Scheduler), time.Now()}
	s.Handle("GET /status", b)
	s.Handle("POST /run", b.control("run", b.Scheduler.Trigger))
	s.Handle("POST /pause", b.control("pause", b.Scheduler.Pause))
	s.Handle("POST /resume", b.control("resume", b.Scheduler.Resume))
}

type status struct {
	Service  string                    `json:"service"`
	Release  string                    `json:"release"`
	Role     release.Role              `json:"role"`
	Stage    string                    `json:"stage"`
	Started  time.Time                 `json:"started"`
	Now      time.Time                 `json:"now"`
	Store    *storeStatus              `json:"store,omitempty"`
	Shutdown *progress                 `json:"shutdown,omitempty"`
	Faults   list[shutdown.Unfinished] `json:"unfinished"`
	InFlight list[work.Activity]       `json:"in_flight"`
	Tasks    taskPage                  `json:"tasks"`
	Actions  *actions                  `json:"actions,omitempty"`
}

type actions struct {
	Kinds  list[action.KindSummary] `json:"kinds"`
	Latest list[action.Operation]   `json:"latest"`
}

type storeStatus struct {
	Fleet bool   `json:"fleet"`
	Error string `json:"error,omitempty"`
}

type progress struct {
	Cause     string               `json:"cause"`
	Entered   map[string]time.Time `json:"entered"`
	DrainEnd  time.Time            `json:"drain_end"`
	BudgetEnd time.Time            `json:"budget_end"`
	Exit      time.Time            `json:"exit_by"`
	Awaited   list[work.Activity]  `json:"waiting_for"`
}

// list is the first items of a list that can be long.
type list[T any] struct {
	Total int `json:"total"`
	Items []T `json:"items"`
}

func first[T any](all []T) list[T] {
	return list[T]{len(all), append([]T{}, all[:min(len(all), listed)]...)}
}

func (b *board) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s := status{Service: b.Release.Service(), Release: b.Release.Name(), Started: b.started}

	var picked []*overview.Task
	var asOf time.Time
	o := b.Take(r.Context(), operations, func(all []overview.Task) []*overview.Task {
		asOf = time.Now()
		s.Tasks, picked = q.apply(all, asOf)
		return picked
	})
	for _, t := range picked {
		s.Tasks.Items = append(s.Tasks.Items, b.describe(t, asOf))
	}
	if len(o.Kinds) > 0 {
		s.Actions = &actions{first(o.Kinds), first(o.Latest)}
	}
	if b.Replica != nil {
		s.Store = &storeStatus{o.Fleet, work.Text(o.StoreErr)}
	}

	p := wiring.Of(b.Shutdown).Progress()
	running := b.Engine().Running(func(work.Kind, bool) bool { return true })
	s.Role, s.Stage, s.Faults, s.InFlight = b.Release.Role(), p.Stage.String(), first(p.Unfinished), first(running)
	if p.Stage >= shutdown.Notice {
		s.Shutdown = &progress{p.Cause, map[string]time.Time{}, p.DrainEnd, p.BudgetEnd, p.Exit, first(p.Awaited)}
		for stage := shutdown.Notice; stage <= p.Stage; stage++ {
			s.Shutdown.Entered[stage.String()] = p.Entered[stage]
		}
	}
	s.Now = time.Now()

	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s) // fails only if the client has gone
}
