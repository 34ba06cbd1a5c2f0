package store

import (
	"context"
	"fmt"
	"time"
)

// ActionClaim is one claim of an operation. Each has a higher token than the last.
type ActionClaim struct {
	ID    string `json:"id"`
	Token int64  `json:"token"`
}

// ActionEnd ends a claim, in a final state or pending again. It is recorded only
// while nobody has cancelled or adopted the operation.
type ActionEnd struct {
	ActionClaim
	State   string `json:"state"`
	Counted int    `json:"counted"`        // 1 if it used up an attempt
	Wait    int64  `json:"wait,omitempty"` // the backoff, in microseconds; without one it keeps its place
	Error   string `json:"error,omitempty"`
	Result  string `json:"result,omitempty"`
}

// Ask claims up to Limit of a kind's operations that are due, and finds when the next is.
type Ask struct {
	Kind  string
	Limit int  // may be 0
	From  Time // the queue is read from here
	// Suspect claims instead the operation that is likeliest to have crashed its
	// process; with NotAlone, none whose trial is alone.
	Suspect, NotAlone bool
}

// Grant is the answer to an Ask.
type Grant struct {
	Claimed []Claimed
	NextDue Time // 0 if the queue is empty
}

// Claimed is what the holder of a claim needs to run it.
type Claimed struct {
	ActionClaim
	Due               Time
	Attempts          int // before this one
	Crashes           Crashes
	Input, Checkpoint string
}

// ActionRound is all that a replica has to say about its actions at one moment.
type ActionRound struct {
	Lease    string
	Kinds    map[string]time.Duration // to publish under Lease, with their retentions
	Survived []string                 // leases that this process has outlived, whose ends were no crash
	Ends     []ActionEnd
	Culprit  bool // put the crashes so far down to an operation that has reached the limit
	Adopt    bool // make pending the operations whose holders are Gone, and look for suspects
	Asks     []Ask
	Verify   bool // read what Lease holds
	Notify   bool // of PendingTopic
}

// ActionAnswer is what came of an ActionRound.
type ActionAnswer struct {
	StillCounted []bool // by Survived: a row was locked, so say it again
	// Ends that were not recorded: true if the row was locked, so send it again,
	// and false if the operation has gone to another claim.
	Unrecorded map[ActionClaim]bool
	Adopted    int
	Suspects   map[string]bool // by kind: one is due
	Culprit    bool            // one has reached the limit of crashes, and no round has had Culprit since
	Grants     []Grant         // by Asks
	Held       []ActionClaim
	Live       bool // Lease is
	Committed  Time // when the writes were answered
}

var queued = fmt.Sprint(` FROM lastcall_actions p WHERE service = $1 AND kind = $2 AND state = 'pending' AND crashes < `, SuspectAt)

// An end with a backoff resets the crashes, since the attempt returned.
const endActionsSQL = `WITH ends AS MATERIALIZED (SELECT x.*,
		(SELECT a.{address} FROM lastcall_actions a WHERE a.id = x.id AND a.token = x.token AND a.state = 'running' {skip locked a}) AS address
		FROM {rows $1 id text, token bigint, state text, counted bigint, wait bigint, error text, result text})
	UPDATE lastcall_actions AS a SET state = x.state, holder = NULL, attempts = a.attempts + x.counted,
		due = COALESCE({now} + x.wait, a.due), result = COALESCE(x.result, ''),
		error = CASE WHEN x.state = 'succeeded' THEN '' ELSE COALESCE(x.error, a.error) END,
		ended = CASE WHEN x.state <> 'pending' THEN {now} END,
		crashes = CASE WHEN x.wait IS NULL THEN a.crashes ELSE 0 END,
		lapsed = CASE WHEN x.state = 'pending' AND x.wait IS NULL THEN a.lapsed ELSE '' END
	FROM ends AS x WHERE a.{address} = x.address`

// ExchangeActions carries out a round: its writes as one transaction, and then its
// reads. A second trip reads what is too large to send under the transaction's locks.
func (r *Replica) ExchangeActions(c context.Context, round ActionRound) (a ActionAnswer, err error) {
	a = ActionAnswer{StillCounted: make([]bool, len(round.Survived)), Grants: make([]Grant, len(round.Asks))}
	claimed, recorded := make([][]ActionClaim, len(round.Asks)), 0
	var stmts []Stmt
	if round.Kinds != nil {
		stmts = r.publishKinds(round.Lease, round.Kinds)
	}
	for i, lease := range round.Survived {
		stmts = append(stmts, r.uncountActions(lease, &a.StillCounted[i])...)
	}
	if len(round.Ends) > 0 {
		stmts = append(stmts, SQL(endActionsSQL, Rows(round.Ends)).Count(&recorded))
	}
	if round.Culprit {
		stmts = append(stmts, r.culpritFound()...)
	}
	if round.Adopt {
		stmts = append(stmts, r.adoptActions(&a)...)
	}
	for i, ask := range round.Asks {
		if ask.Limit > 0 {
			stmts = append(stmts, r.claimActions(round.Lease, ask).Each(Collect(&claimed[i], func(cl *ActionClaim) []any { return []any{&cl.ID} })))
		}
		if !ask.Suspect {
			stmts = append(stmts, SQL(`SELECT due`+queued+` AND due >= $3 ORDER BY due LIMIT 1`, r.Service, ask.Kind, ask.From).Into(&a.Grants[i].NextDue))
		}
	}
	if round.Verify {
		stmts = append(stmts, SQL(`SELECT id, token FROM lastcall_actions WHERE service = $1 AND holder = $2`, r.Service, round.Lease).
			Each(Collect(&a.Held, func(held *ActionClaim) []any { return []any{&held.ID, &held.Token} })),
			SQL(`SELECT `+Live("$1"), round.Lease).Into(&a.Live))
	}
	if round.Notify {
		stmts = append(stmts, Notify(r.Service, PendingTopic))
	}
	if err := r.Round(c, stmts...); err != nil {
		return a, err
	}

	a.Committed, stmts = r.Now(), nil
	if recorded < len(round.Ends) {
		stmts = append(stmts, readUnrecorded(round.Ends, &a))
	}
	for i, ids := range claimed {
		if len(ids) > 0 {
			stmts = append(stmts, readClaimed(round.Lease, ids, &a.Grants[i]))
		}
	}
	if len(stmts) > 0 {
		err = r.Round(c, stmts...)
	}
	return a, err
}

func (r *Replica) publishKinds(lease string, retentions map[string]time.Duration) []Stmt {
	type row struct {
		Kind      string `json:"kind"`
		State     string `json:"state"`
		Retention int64  `json:"retention"`
	}
	var rows []row
	for kind, d := range retentions {
		rows = append(rows, row{kind, "succeeded", d.Microseconds()}, row{kind, "failed", d.Microseconds()}, row{kind, "cancelled", d.Microseconds()})
	}
	return []Stmt{
		SQL(`INSERT INTO lastcall_action_tallies (service, kind, state, retention)
			SELECT $1, x.kind, x.state, x.retention FROM {rows $2 kind text, state text, retention bigint}
			WHERE NOT EXISTS (SELECT 1 FROM lastcall_action_tallies t
				WHERE t.service = $1 AND t.kind = x.kind AND t.state = x.state AND t.retention = x.retention) ORDER BY 2, 3
			ON CONFLICT (service, kind, state) DO UPDATE SET retention = excluded.retention`, r.Service, Rows(rows)),
		SQL(`INSERT INTO lastcall_action_kinds SELECT $1, x.kind FROM {rows $2 kind text} WHERE TRUE ON CONFLICT DO NOTHING`, lease, Rows(rows)),
	}
}

// claimActions returns the ids of what it has claimed.
func (r *Replica) claimActions(lease string, ask Ask) Stmt {
	source, order, arg := queued+` AND due >= $6`, `due`, int64(ask.From)
	if ask.Suspect { // of those with the most crashes, the newest
		source, order, arg = ` FROM lastcall_actions p WHERE service = $1 AND kind = $2`+isSuspect+` AND crashes <> $6`, `crashes DESC, due DESC`, 0
		if ask.NotAlone {
			arg = AloneAt
		}
	}
	return SQL(`UPDATE lastcall_actions SET state = 'running', holder = $3, token = token + 1, started = {now}, saves = 0, excused = crashes >= $5
		WHERE {address} `+r.among(`SELECT p.{address}`+source+` AND due <= {now} AND `+r.MayClaim("$3")+`
			ORDER BY `+order+` LIMIT $4 {skip locked p}`)+` RETURNING id`,
		r.Service, ask.Kind, lease, int64(ask.Limit), int64(AloneAt), arg)
}

// readClaimed leaves out what has been cancelled since it was claimed.
func readClaimed(lease string, claims []ActionClaim, into *Grant) Stmt {
	return SQL(`SELECT a.id, token, attempts, crashes, lapsed, due, input, checkpoint
		FROM {rows $1 id text} {lookup lastcall_actions a a.id = x.id} WHERE COALESCE(holder, '') = $2`, Rows(claims), lease).
		Each(Collect(&into.Claimed, func(cl *Claimed) []any {
			return []any{&cl.ID, &cl.Token, &cl.Attempts, &cl.Crashes.Count, (*lapsed)(&cl.Crashes), (*int64)(&cl.Due), &cl.Input, &cl.Checkpoint}
		}))
}

func readUnrecorded(ends []ActionEnd, a *ActionAnswer) Stmt {
	brief := make([]ActionEnd, len(ends))
	for i, end := range ends {
		brief[i] = ActionEnd{ActionClaim: end.ActionClaim, State: end.State}
	}
	a.Unrecorded = map[ActionClaim]bool{}
	return SQL(`SELECT x.id, x.token, a.token = x.token AND a.state = 'running'
		FROM {rows $1 id text, token bigint, state text} {lookup lastcall_actions a a.id = x.id}
		WHERE a.state <> 'cancelled' AND (a.token <> x.token OR a.state <> x.state)`, Rows(brief)).Each(func(row Row) error {
		var claim ActionClaim
		var locked bool
		err := row.Scan(&claim.ID, &claim.Token, &locked)
		a.Unrecorded[claim] = locked
		return err
	})
}
