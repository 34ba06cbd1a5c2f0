package chart

import (
	"fmt"
	"math"
	"time"

	"github.com/lastcall/lastcall/internal/env"
)

// margin allows for the signal to arrive and the process to be reaped.
const margin = time.Second

// forever is longer than any grace period, and short enough to add to itself.
const forever = (math.MaxInt32 + 1) * time.Second

// Timing is the sum that must fit in a pod's grace period.
type Timing struct {
	Container string `json:"container"`
	Parts     []Part `json:"parts"`
	// Needs is the sum rounded up: the least grace period that passes or, if a
	// part is unknown, a lower bound on it.
	Needs int64 `json:"needsSeconds"`
	Grace int64 `json:"graceSeconds"` // terminationGracePeriodSeconds
}

// Part is one term of the sum.
type Part struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"` // a lower bound if Unknown
	Unknown bool    `json:"unknown,omitempty"`
}

// span is a length of time, or a lower bound on one.
type span struct {
	least   time.Duration
	unknown bool
}

func (a span) plus(b span) span {
	return span{min(a.least+b.least, forever), a.unknown || b.unknown}
}

func (a span) alongside(b span) span {
	return span{max(a.least, b.least), a.unknown || b.unknown}
}

// checkTiming returns how long after the pod's deletion the container has ended at the latest.
func (k *container) checkTiming(s settings, ahead span) (end span) {
	setting := func(name string, d time.Duration) span {
		if s.unsettled[name] {
			return span{unknown: true}
		}
		return span{least: d}
	}
	wait, waitName := k.preStop(), "preStop"
	if k.sidecar {
		// Its hook runs at once, but its SIGTERM waits for the containers ahead.
		ahead = k.settle(ahead, "sidecar", k.spec.get("restartPolicy"),
			"a native sidecar gets SIGTERM only once the containers ahead of it have ended, and not all their timings are known")
		wait, waitName = wait.alongside(ahead), "other containers"
	}
	drain := setting(envDrain, s.Shutdown.Drain)
	if k.oneOff() {
		drain = span{}
	}

	grace := k.pod.get("terminationGracePeriodSeconds")
	t := Timing{Container: k.name, Grace: grace.number(30)}
	add := func(name string, part span) {
		t.Parts = append(t.Parts, Part{name, part.least.Seconds(), part.unknown})
		end = end.plus(part)
	}
	add(waitName, wait)
	add("drain", drain)
	add("budget", setting(envBudget, s.Shutdown.Budget))
	add("close grace", setting(envCloseGrace, s.Shutdown.CloseGrace))
	t.Needs = int64((end.least + margin + time.Second - 1) / time.Second)
	t.Parts = append(t.Parts, Part{Name: "margin", Seconds: margin.Seconds()})
	k.Timings = append(k.Timings, t)

	if t.Needs > t.Grace {
		fix := fmt.Sprintf("set terminationGracePeriodSeconds: %d", t.Needs)
		if end.least == forever {
			fix = "shorten the preStop hook"
		} else if end.unknown {
			fix += ", plus what is unknown"
		}
		k.find(Fail, "grace-period", grace, fmt.Sprintf("container %s needs %ds to stop, and is killed after %ds", k.name, t.Needs, t.Grace), fix)
	}
	if wait == (span{}) && drain == (span{}) && !s.Development && !k.oneOff() && s.Addr != env.Off {
		at := k.env.lookup(envDrain).at
		if at.obj == nil {
			at = k.spec.get("env")
		}
		k.find(Warn, "no-drain", at, "with no drain wait and no preStop, the port closes while traffic is still routed to it",
			"set "+envDrain+" to 3s or more")
	}
	return end
}

func (k *container) preStop() span {
	hook := k.spec.get("lifecycle", "preStop")
	wait := span{unknown: true}
	switch {
	case !hook.filled():
		return span{}
	case hook.get("exec").exists():
		hook = hook.get("exec", "command")
		wait = k.env.duration(hook.texts())
	case hook.get("sleep").exists():
		wait = span{least: time.Duration(hook.get("sleep", "seconds").number(0)) * time.Second}
	}
	return k.settle(wait, "pre-stop", hook, "the hook is not a plain sleep, so its length is unknown")
}

// settle replaces an unknown wait before SIGTERM with the user's figure, or else reports it.
func (k *container) settle(wait span, rule string, at field, problem string) span {
	if wait.unknown && k.in.PreStop != nil {
		return span{least: max(wait.least, min(*k.in.PreStop, forever))}
	}
	if wait.unknown {
		k.find(Unknown, rule, at, problem, "pass the longest that it takes with --pre-stop")
	}
	return wait
}
