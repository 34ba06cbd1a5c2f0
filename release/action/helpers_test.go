package action_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// replica is a service with the kind "job".
type replica[In, Out any] struct {
	*runtimetest.Service
	*action.Kind[In, Out]
	t      *testing.T
	runner *action.Runner
	store  *store.Replica
}

// start runs a replica with further settings, and options of fx.
func start[In, Out any](t *testing.T, p storetest.Place, env runtimetest.Env, run func(context.Context, In) (Out, error), opts []action.Option, more ...fx.Option) *replica[In, Out] {
	t.Helper()
	all := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}
	maps.Copy(all, env)
	r := &replica[In, Out]{t: t}
	r.Service = all.Start(t, p.Option(), action.Func("job", run, opts...), fx.Options(more...), fx.Populate(&r.Kind, &r.runner, &r.store))
	storetest.Eventually(t, "the kind is published", func() bool {
		l := r.store.Lease()
		return l != nil && r.count(`SELECT COUNT(*) FROM lastcall_action_kinds WHERE lease = $1`, l.ID) > 0
	})
	return r
}

func serve[In, Out any](t *testing.T, p storetest.Place, run func(context.Context, In) (Out, error), opts ...action.Option) *replica[In, Out] {
	t.Helper()
	return start(t, p, nil, run, opts)
}

func standby[In, Out any](t *testing.T, p storetest.Place, run func(context.Context, In) (Out, error), opts ...action.Option) *replica[In, Out] {
	t.Helper()
	return start(t, p, runtimetest.Env{"LASTCALL_ROLE": "standby"}, run, opts)
}

func echo[T any](_ context.Context, in T) (T, error) { return in, nil }

func (r *replica[In, Out]) submit(in In, opts ...action.SubmitOption) string {
	r.t.Helper()
	op, err := r.Submit(r.t.Context(), in, opts...)
	must(r.t, err)
	return op.ID
}

// await returns an operation once it is in the state, and fails if it ends in another.
func (r *replica[In, Out]) await(id string, state action.State) (op action.Operation, out Out) {
	r.t.Helper()
	storetest.Eventually(r.t, "the operation is "+string(state), func() bool {
		var err error
		if op, out, err = r.Get(r.t.Context(), id); err == nil && op.State.Final() && op.State != state {
			r.t.Fatalf("want %s: %+v", state, op)
		}
		return err == nil && op.State == state
	})
	return op, out
}

func (r *replica[In, Out]) exec(sql string, args ...any) {
	r.t.Helper()
	must(r.t, r.store.DB.Run(r.t.Context(), store.SQL(sql, args...)))
}

func (r *replica[In, Out]) count(sql string, args ...any) (n int) {
	r.t.Helper()
	must(r.t, r.store.DB.Run(r.t.Context(), store.SQL(sql, args...).Into(&n)))
	return n
}

func (r *replica[In, Out]) summary() action.KindSummary {
	r.t.Helper()
	all, err := r.runner.Summary(r.t.Context())
	must(r.t, err)
	return all[slices.IndexFunc(all, func(s action.KindSummary) bool { return s.Kind == "job" })]
}

// receive fails the test instead of waiting for ever.
func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(time.Minute):
		t.Fatal("gave up waiting")
		panic("unreachable")
	}
}
