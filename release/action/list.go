package action

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/store"
)

// KindSummary counts the stored operations of a kind.
type KindSummary struct {
	Kind          string    `json:"kind"`
	Known         bool      `json:"known"` // to a live replica of the active release; if not, they wait
	Pending       int64     `json:"pending"`
	Running       int64     `json:"running"`
	Succeeded     int64     `json:"succeeded"`
	Failed        int64     `json:"failed"`
	Cancelled     int64     `json:"cancelled"`
	OldestPending time.Time `json:"oldest_pending,omitzero"` // when it was submitted
}

const (
	ofKind   = ` FROM lastcall_actions a WHERE a.service = t.service AND a.kind = t.kind`
	eachKind = ` FROM lastcall_action_tallies t WHERE t.service = $1 AND t.state = 'succeeded'`
)

func finishedSQL(s State) string {
	return `(SELECT f.tally + (SELECT COUNT(*)` + ofKind + ` AND a.state = f.state AND a.ended > f.upto)
		FROM lastcall_action_tallies f WHERE f.service = t.service AND f.kind = t.kind AND f.state = '` + string(s) + `')`
}

var summarySQL = `SELECT t.kind,
	(SELECT COUNT(*) FILTER (WHERE r.role = 'active') FROM lastcall_action_kinds k JOIN lastcall_replicas r ON r.id = k.lease
		WHERE k.kind = t.kind AND r.service = t.service AND r.expires > {now}),
	EXISTS (SELECT 1 FROM lastcall_action_kinds k JOIN lastcall_replicas r ON r.id = k.lease WHERE k.kind = t.kind AND r.service = t.service),
	(SELECT COUNT(*)` + ofKind + ` AND a.state = 'pending'),
	(SELECT COALESCE(MIN(created), 0)` + ofKind + ` AND a.state = 'pending'),
	(SELECT COUNT(*)` + ofKind + ` AND a.holder IS NOT NULL),
	` + finishedSQL(Succeeded) + `, ` + finishedSQL(Failed) + `, ` + finishedSQL(Cancelled) + eachKind

// Summary returns, by name, every kind that a replica has or that has
// operations. Its cost does not grow with the number of finished ones.
func (l *Ledger) Summary(c context.Context) ([]KindSummary, error) {
	all := []KindSummary{}
	err := l.db.Run(c, store.SQL(summarySQL, l.service).Each(func(row store.Row) error {
		var s KindSummary
		var active int64
		var registered bool
		var oldest store.Time
		err := row.Scan(&s.Kind, &active, &registered, &s.Pending, &oldest, &s.Running, &s.Succeeded, &s.Failed, &s.Cancelled)
		s.Known, s.OldestPending = active > 0, oldest.Time()
		if registered || s != (KindSummary{Kind: s.Kind}) {
			all = append(all, s)
		}
		return err
	}))
	if err != nil {
		return nil, fmt.Errorf("count the operations: %w", err)
	}
	slices.SortFunc(all, func(a, b KindSummary) int { return cmp.Compare(a.Kind, b.Kind) })
	return all, nil
}

// Filter chooses operations for List. The zero Filter is the latest 50 of all.
type Filter struct {
	Kind  string
	State State
	Limit int // at most 10,000
}

// List returns the running operations, and then the others, each with the
// latest change of state first.
func (l *Ledger) List(c context.Context, f Filter) ([]Operation, error) {
	f.State, f.Limit = State(strings.ToLower(strings.TrimSpace(string(f.State)))), cmp.Or(f.Limit, 50)
	switch {
	case f.State != "" && !slices.Contains(states, f.State):
		return nil, fmt.Errorf("the state %q is %w: want pending, running, succeeded, failed or cancelled", f.State, ErrInvalid)
	case f.Limit < 0 || f.Limit > 10_000:
		return nil, fmt.Errorf("the limit %d is %w: want 1 to 10000", f.Limit, ErrInvalid)
	}
	kinds := []string{store.Text(strings.TrimSpace(f.Kind))}
	var err error
	if kinds[0] == "" {
		kinds = nil
		err = l.db.Run(c, store.SQL(`SELECT t.kind`+eachKind, l.service).Each(store.Append(&kinds)))
	}

	// One read of an index's end for each kind and state. An operation that moves
	// between two of them is seen twice, and the later sight stands.
	seen := map[string]Operation{}
	var stmts []store.Stmt
	for _, kind := range kinds {
		for _, state := range states {
			if f.State == "" || f.State == state {
				stmts = append(stmts, store.SQL(listSQL(state), l.service, kind, int64(f.Limit)).Each(func(row store.Row) error {
					var op Operation
					err := op.scan(row)
					seen[op.ID] = op
					return err
				}))
			}
		}
	}
	if err == nil {
		err = l.db.Run(c, stmts...)
	}
	if err != nil {
		return nil, fmt.Errorf("list the operations: %w", err)
	}
	ops := slices.AppendSeq([]Operation{}, maps.Values(seen))
	slices.SortFunc(ops, func(a, b Operation) int { return cmp.Or(cmp.Compare(b.rank(), a.rank()), cmp.Compare(b.ID, a.ID)) })
	return ops[:min(len(ops), f.Limit)], nil
}

func listSQL(s State) string {
	where := `state = '` + string(s) + `' AND ended IS NOT NULL ORDER BY ended`
	switch s {
	case Pending:
		where = `state = 'pending' ORDER BY due`
	case Running:
		where = `holder IS NOT NULL ORDER BY started`
	}
	return `SELECT ` + columns + ` FROM lastcall_actions WHERE service = $1 AND kind = $2 AND ` + where + ` DESC LIMIT $3`
}

func (op *Operation) rank() store.Time {
	if op.State == Running {
		return 1<<62 + store.At(op.Started)
	}
	return max(store.At(op.Due), store.At(op.Ended))
}
