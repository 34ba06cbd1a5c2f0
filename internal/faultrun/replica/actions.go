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
		action.Func("job", carryOut, action.Concurrency(50), action.Retry(1, 50*time.Millisecond)),
		periodic.Task("submit", periodic.Delay(20*time.Millisecond), submit, periodic.EveryReplica(), periodic.Timeout(2*time.Second)))
}

func submit(kind *action.Kind[order, mark], c context.Context) error { //nolint:revive // the kind is the task's receiver
	acks, err := os.OpenFile(*path+".acks", os.O_WRONLY|os.O_APPEND, 0)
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

func carryOut(c context.Context, o order) (mark, error) {
	run, _ := ctx.RunOf(c)
	m, err := action.Checkpoint[mark](c)
	m.Name, m.Token = o.Name, run.Token
	switch {
	case o.Plan == "fail":
		return m, action.Permanent(errors.New("as planned"))
	case o.Plan == "retry" && run.Attempt == 1:
		return m, errors.New("as planned")
	case o.Plan == "stubborn": // it heeds neither its context nor a refusal
		time.Sleep(mathrand.N(time.Second))
		m.Step++
		_ = action.Save(c, action.Progress{}, m)
		return m, nil
	}
	for m.Step < 2 && err == nil {
		select {
		case <-c.Done():
			return m, c.Err()
		case <-time.After(mathrand.N(200 * time.Millisecond)):
		}
		m.Step++
		err = action.Save(c, action.Progress{Done: int64(m.Step)}, m)
	}
	return m, err
}
