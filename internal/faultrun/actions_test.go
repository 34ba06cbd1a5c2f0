//go:build unix

package faultrun

import (
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/pgtest"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/storetest"
)

// actionAudit witnesses every write to an operation.
const actionAudit = `
CREATE TABLE audit_acks (id TEXT);
CREATE TABLE audit_actions (
	id TEXT, was TEXT, state TEXT, old_token BIGINT, token BIGINT,
	live BOOLEAN, old_step BIGINT, checkpoint JSONB, result JSONB
);
CREATE FUNCTION audit_action() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO audit_actions VALUES (NEW.id, OLD.state, NEW.state, COALESCE(OLD.token, 0), NEW.token,
		(SELECT expires > micros(statement_timestamp()) FROM audit_leases WHERE id = NEW.holder),
		COALESCE((NULLIF(OLD.checkpoint, '')::JSONB ->> 'step')::BIGINT, 0),
		NULLIF(NEW.checkpoint, COALESCE(OLD.checkpoint, ''))::JSONB, NULLIF(NEW.result, COALESCE(OLD.result, ''))::JSONB);
	RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON lastcall_actions FOR EACH ROW EXECUTE FUNCTION audit_action();`

const (
	final = `('succeeded', 'failed', 'cancelled')`
	plan  = `input::JSONB ->> 'plan'`
)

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
		`lastcall_actions WHERE NOT (state = 'cancelled' AND ` + plan + ` = 'cancel'
			OR state = 'failed' AND ` + plan + ` = 'fail' AND attempts = 1 AND error = 'as planned'
			OR state = 'succeeded' AND attempts = 1 + (` + plan + ` = 'retry')::INT
				AND NULLIF(result, '')::JSONB -> 'name' = input::JSONB -> 'name')`,
		`UPDATE lastcall_actions SET attempts = 3 WHERE state = 'succeeded'`,
	},
	{
		"an order has one operation",
		`lastcall_actions GROUP BY input HAVING COUNT(*) > 1`,
		`UPDATE lastcall_actions SET input = '{}'`,
	},
}

// beginActions has the replicas submit operations until endActions.
func (r *faultRun) beginActions() {
	pgtest.Exec(r, r.url, actionAudit)
	r.must(os.WriteFile(r.journal+".acks", nil, 0o600))
}

func (r *faultRun) acknowledged(suffix string) []string {
	text, err := os.ReadFile(r.journal + suffix)
	r.must(err)
	return strings.Fields(string(text))
}

// enoughActions reports whether there are enough, and whether the faults have hit some.
func (r *faultRun) enoughActions(n int) bool {
	return len(r.acknowledged(".acks")) >= n && r.count(`SELECT COUNT(*) FROM lastcall_actions WHERE crashes > 0`) > 0
}

// endActions returns once the submissions have stopped and all have finished.
func (r *faultRun) endActions() {
	r.must(os.Rename(r.journal+".acks", r.journal+".acked"))
	var idle store.Time
	storetest.Eventually(r, "every operation has finished", func() bool {
		if idle == 0 || r.count(`SELECT COUNT(*) FROM lastcall_actions WHERE ended IS NULL`) > 0 {
			idle = now()
		}
		return now().Sub(idle) > 2*time.Second // the longest that a submission lasts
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
	r.Logf("%d operations acknowledged, %d claimed again, %d after a crash, %d violations", len(acks),
		broken(`lastcall_actions WHERE token > GREATEST(attempts, 1)`), broken(`lastcall_actions WHERE crashes > 0`), violations)
	for _, a := range actionRules {
		before := broken(a.broken)
		if r.run(store.SQL(a.forgery)); broken(a.broken) == before {
			r.Errorf("%s: a forgery was not found", a.rule)
		}
	}
}
