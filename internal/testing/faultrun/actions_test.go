//go:build unix

package faultrun

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
)

const (
	final = `('succeeded', 'failed', 'cancelled')`
	plan  = `input::JSONB ->> 'plan'`
	died  = `state = 'failed' AND error LIKE 'the process died%'`
)

// padding fills a large input, and marks it in the traffic.
const padding = "0123456789-padding. "

// actionRules each select what breaks them, and have a forgery that must be found.
var actionRules = []struct{ rule, broken, forgery string }{
	{
		"an acknowledged operation reaches exactly one final state",
		`audit_acks k LEFT JOIN audit_actions a ON a.id = k.id AND a.state IN ` + final + ` GROUP BY k.id HAVING COUNT(a.id) <> 1`,
		`INSERT INTO audit_acks VALUES ('lost')`,
	},
	{
		"nothing is written after a final state",
		`audit_actions WHERE was IN ` + final,
		`INSERT INTO audit_actions (was, state) VALUES ('cancelled', 'running')`,
	},
	{
		"a claim takes a pending operation, under a live lease, with the next token",
		`audit_actions WHERE (token <> old_token OR state = 'running' AND was IS DISTINCT FROM state)
			AND (COALESCE(was, 'pending') <> 'pending' OR token <> old_token + 1 OR live IS NOT TRUE)`,
		`INSERT INTO audit_actions (was, state, old_token, token, live) VALUES ('running', 'running', 1, 2, TRUE)`,
	},
	{
		"only the live holder saves, and it goes on from the last checkpoint",
		`audit_actions WHERE checkpoint IS NOT NULL AND (state <> 'running' OR live IS NOT TRUE
			OR (checkpoint ->> 'token')::BIGINT <> token OR (checkpoint ->> 'step')::BIGINT <> old_step + 1)`,
		`INSERT INTO audit_actions (state, token, live, old_step, checkpoint) VALUES ('running', 2, TRUE, 0, '{"token": 1, "step": 1}')`,
	},
	{
		"only the holder's result lands",
		`audit_actions WHERE result IS NOT NULL AND (was <> 'running' OR (result ->> 'token')::BIGINT <> token)`,
		`INSERT INTO audit_actions (was, token, result) VALUES ('running', 2, '{"token": 1}')`,
	},
	{
		"an operation ends as planned, and no fault uses up an attempt",
		`lastcall_actions WHERE ` + plan + ` <> 'poison' AND NOT (state = 'cancelled' AND ` + plan + ` = 'cancel'
			OR state = 'failed' AND ` + plan + ` = 'fail' AND attempts = 1 AND error = 'as planned'
			OR state = 'succeeded' AND attempts = 1 + (` + plan + ` = 'retry')::INT
				AND NULLIF(result, '')::JSONB -> 'name' = input::JSONB -> 'name')`,
		`UPDATE lastcall_actions SET attempts = 3 WHERE state = 'succeeded'`,
	},
	{
		"no innocent operation fails for crashes",
		`lastcall_actions WHERE ` + plan + ` <> 'poison' AND ` + died,
		`UPDATE lastcall_actions SET error = 'the process died 5 times while running it' WHERE state = 'failed'`,
	},
	{
		"a poison fails for its crashes",
		`lastcall_actions WHERE ` + plan + ` = 'poison' AND NOT (` + died + `)`,
		`UPDATE lastcall_actions SET input = json_build_object('name', id, 'plan', 'poison') WHERE state = 'succeeded'`,
	},
	{
		"an order has one operation",
		`lastcall_actions GROUP BY input HAVING COUNT(*) > 1`,
		`UPDATE lastcall_actions SET input = '{}'`,
	},
}

// beginActions has the replicas submit operations until endActions.
func (r *faultRun) beginActions() {
	r.must(os.WriteFile(r.journal+AcksFile, nil, 0o600))
}

// submit commits n operations at once, as an app's transaction would, so that
// they reach a replica through a claim. Each input has so many paddings.
func (r *faultRun) submit(n int, plan string, paddings int) {
	pgtest.Exec(r, r.url, fmt.Sprintf(`WITH added AS (
			INSERT INTO lastcall_actions (id, service, kind, state, created, due, input)
			SELECT id, '%s', 'job', 'pending', micros(now()), micros(now()),
				json_build_object('name', id, 'plan', '%s', 'filler', repeat('%s', %d))
			FROM (SELECT gen_random_uuid()::TEXT AS id FROM generate_series(1, %d)) AS ids
			RETURNING id)
		INSERT INTO audit_acks SELECT id FROM added`, service, plan, padding, paddings, n))
}

func (r *faultRun) acknowledged(suffix string) []string {
	text, err := os.ReadFile(r.journal + suffix)
	r.must(err)
	return strings.Fields(string(text))
}

// endActions returns once the submissions have stopped and all have finished.
func (r *faultRun) endActions() {
	r.must(os.Rename(r.journal+AcksFile, r.journal+".acked"))
	var idle store.Time
	r.await("every operation has finished", func() bool {
		if idle == 0 || r.count(`SELECT COUNT(*) FROM lastcall_actions WHERE ended IS NULL`) > 0 {
			idle = now()
		}
		return now().Sub(idle) > SubmitTimeout+time.Second
	})
}

func (r *faultRun) checkActions() {
	acks := r.acknowledged(".acked")
	r.run(store.SQL(`INSERT INTO audit_acks SELECT json_array_elements_text($1::TEXT::JSON)`, store.Rows(acks)))
	broken := func(from string) int { return r.count(`SELECT COUNT(*) FROM (SELECT FROM ` + from + `) AS broken`) }
	violations := 0
	for _, a := range actionRules {
		if n := broken(a.broken); n > 0 {
			violations += n
			r.Errorf("%s: broken %d times", a.rule, n)
		}
	}
	r.Logf("%d operations acknowledged, %d claimed again, %d lost with a lease, %d violations", len(acks),
		broken(`lastcall_actions WHERE token > GREATEST(attempts, 1)`), broken(`audit_action_claims WHERE outcome = 'lost'`), violations)
	for _, a := range actionRules {
		before := broken(a.broken)
		if r.run(store.SQL(a.forgery)); broken(a.broken) == before {
			r.Errorf("%s: a forgery was not found", a.rule)
		}
	}
}
