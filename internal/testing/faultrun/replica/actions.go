package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/faultrun"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
)

// order says what its operation is to do.
type order struct {
	Name string `json:"name"`
	Plan string `json:"plan"`
}

// mark is a checkpoint and a result. It names the claim that wrote it.
type mark struct {
	Name  string `json:"name"`
	Token int64  `json:"token"`
	Step  int    `json:"step"`
}

// actions has every replica submit operations for as long as a file exists, in
// which it notes those that were acknowledged.
func actions() fx.Option {
	if *load != "mixed" {
		return fx.Options()
	}
	return fx.Options(
		// There are places for any backlog, so that only the store makes an operation wait.
		action.Func("job", job, action.Concurrency(2000), action.Retry(1, 50*time.Millisecond)),
		periodic.Task("submit", periodic.Delay(time.Second/time.Duration(*tasks)), submit, periodic.EveryReplica(), periodic.Timeout(faultrun.SubmitTimeout)))
}

func submit(kind *action.Kind[order, mark], c context.Context) error { //nolint:revive // the kind is the task's receiver
	acks, err := os.OpenFile(*path+faultrun.AcksFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil
	}
	defer acks.Close()
	plans := []string{"succeed", "succeed", "succeed", "keyed", "retry", "fail", "cancel", "stubborn"}
	o := order{rand.Text(), plans[mathrand.N(len(plans))]}
	var key string
	if o.Plan == "keyed" {
		key = o.Name
	}
	op, err := kind.Submit(c, o, action.Key(key))
	if key != "" { // as a client would that missed the answer
		op, err = kind.Submit(c, o, action.Key(key))
	}
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(acks, op.ID); err != nil {
		return err
	}
	if o.Plan == "cancel" {
		if _, err = kind.Cancel(c, op.ID); errors.Is(err, action.ErrState) {
			return nil
		}
	}
	return err
}

func job(c context.Context, o order) (mark, error) {
	note(c, "")
	m, err := carryOut(c, o)
	if err != nil {
		note(c, ctx.Failed)
	} else {
		note(c, ctx.Succeeded)
	}
	return m, err
}

func carryOut(c context.Context, o order) (mark, error) {
	run, _ := ctx.RunOf(c)
	m, err := action.Checkpoint[mark](c)
	m.Name, m.Token = o.Name, run.Token
	switch {
	case o.Plan == "fail":
		return m, action.Permanent(errors.New("as planned"))
	case o.Plan == "retry" && run.Attempt == 1:
		return m, errors.New("as planned")
	case o.Plan == "poison":
		crash(c)
	case o.Plan == "long" || o.Plan == "long with checkpoints":
		for err == nil && poisoning() {
			if err = sleep(c, 300*time.Millisecond); err == nil && o.Plan != "long" {
				m.Step++
				err = save(c, m)
			}
		}
		return m, err
	case o.Plan == "stubborn": // it heeds neither its context nor a refusal
		time.Sleep(mathrand.N(time.Second))
		m.Step++
		_ = save(c, m)
		return m, nil
	}
	for m.Step < 2 && err == nil {
		if err := sleep(c, mathrand.N(200*time.Millisecond)); err != nil {
			return m, err
		}
		m.Step++
		err = save(c, m)
	}
	return m, err
}

func sleep(c context.Context, d time.Duration) error {
	select {
	case <-c.Done():
		return c.Err()
	case <-time.After(d):
		return nil
	}
}
