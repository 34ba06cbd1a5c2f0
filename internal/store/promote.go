package store

import (
	"context"
	"errors"
	"fmt"
)

// ErrNoReplica refuses to promote a release that could not take over.
var ErrNoReplica = errors.New("no live replica")

// Promotion is the result of Promote.
type Promotion struct {
	Service  string `json:"service"`
	Active   string `json:"active"`
	Previous string `json:"previous"` // the last other release to be active, if any
	Replicas int    `json:"replicas"` // live ones that take their role from the store
}

const (
	candidates = ` FROM lastcall_replicas WHERE service = $1 AND release = $2 AND expires > {now} AND role <> '` + Stopping + `'`
	promoteSQL = `INSERT INTO lastcall_services AS s (service, active, previous, promoted)
		SELECT CAST($1 AS TEXT), CAST($2 AS TEXT), '', {now} WHERE $3 OR EXISTS (SELECT 1` + candidates + ` AND follows)
		ON CONFLICT (service) DO UPDATE SET active = excluded.active,
			previous = CASE WHEN s.active = excluded.active THEN s.previous ELSE s.active END,
			promoted = CASE WHEN s.active = excluded.active THEN s.promoted ELSE excluded.promoted END
		RETURNING active, previous`
)

// Promote makes a release the active one, in one step. Unless forced, it refuses
// with ErrNoReplica a release that has no live replica following the store.
func Promote(c context.Context, db DB, service, release string, force bool) (Promotion, error) {
	p := Promotion{Service: service}
	var live int
	err := db.Run(c,
		SQL(promoteSQL, service, release, force).Into(&p.Active, &p.Previous),
		SQL(`SELECT COUNT(*), COUNT(*) FILTER (WHERE follows)`+candidates, service, release).Into(&live, &p.Replicas),
		Notify(service, releaseTopic))
	switch {
	case err != nil:
		return p, fmt.Errorf("promote %q: %w", release, err)
	case p.Active != "":
		return p, nil
	case live > 0:
		return p, fmt.Errorf("release %q of %q has %w that takes its role from the store: use release.FromStore() and leave LASTCALL_ROLE unset", release, service, ErrNoReplica)
	}
	return p, fmt.Errorf("release %q of %q has %w", release, service, ErrNoReplica)
}
