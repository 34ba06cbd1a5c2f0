// Package chart checks that Kubernetes manifests give a lastcall service what it
// needs to stop cleanly. It is the logic of "lastcall chart check", and never
// contacts a cluster.
package chart

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/lastcall/lastcall/shutdown"
)

// Options say how to read the input and what it cannot tell.
type Options struct {
	Defaults shutdown.Settings // as the service's code sets them

	Stdin       io.Reader // read for the path "-"
	Values, Set []string  // passed to helm
	Namespace   string    // passed to helm, and that of objects that name none

	Containers    []string          // check the containers with these names and no others
	RuntimeUser   *int64            // the user ID that the service must run as
	PreStop       *time.Duration    // the wait before SIGTERM, where the input does not tell
	Env           map[string]string // values of variables that the input does not resolve
	IgnoreEnvFrom []string          // ConfigMaps and Secrets, absent from the input, that hold no setting
}

// Report is the result of a check.
type Report struct {
	OK        bool       `json:"ok"` // nothing failed and nothing is unknown
	Workloads []Workload `json:"workloads"`
	Skipped   []string   `json:"skipped"` // workloads with no container to check
}

// Workload is an object that runs pods, and what was found in it.
type Workload struct {
	File     string    `json:"file"`
	Object   string    `json:"object"`
	Timings  []Timing  `json:"timings"` // one for each container checked
	Findings []Finding `json:"findings"`
}

// Severity is how a finding bears on the result.
type Severity string

// A check passes with warnings, but not with a failure or an unknown.
const (
	Fail    Severity = "fail"
	Unknown Severity = "unknown"
	Warn    Severity = "warn"
)

// Finding is one thing to change.
type Finding struct {
	Severity Severity `json:"severity"`
	Rule     string   `json:"rule"`
	File     string   `json:"file"`
	Object   string   `json:"object"`
	Field    string   `json:"field"`
	Problem  string   `json:"problem"`
	Fix      string   `json:"fix"`
}

// Check reads each path, which is a Helm chart, a manifest, a folder or "-", and
// checks them as one input. An error means that the check could not run; input
// with nothing to check is one.
func Check(c context.Context, paths []string, o Options) (Report, error) {
	if _, err := o.load(func(string) string { return "" }); err != nil {
		return Report{}, fmt.Errorf("the service's defaults: %w", err)
	}
	in := &input{Options: o, index: map[reference]*object{}}
	if err := in.read(c, paths); err != nil {
		return Report{}, err
	}
	workloads := in.workloads()
	if len(workloads) == 0 {
		return Report{}, errors.New("the input has no Deployment, StatefulSet, DaemonSet, Pod or Argo Rollout to check, and no Job or CronJob that sets " + envRun)
	}
	if err := choose(workloads, o.Containers); err != nil {
		return Report{}, err
	}

	r := Report{OK: true, Workloads: []Workload{}, Skipped: []string{}}
	for _, w := range workloads {
		if !w.check() {
			r.Skipped = append(r.Skipped, w.Object)
			continue
		}
		r.Workloads = append(r.Workloads, w.Workload)
		r.OK = r.OK && !slices.ContainsFunc(w.Findings, func(f Finding) bool { return f.Severity != Warn })
	}
	for _, obj := range in.objects {
		if obj.err != nil {
			return Report{}, obj.err
		}
	}
	return r, nil
}

// check applies every rule, and reports whether there was anything to apply them to.
func (w *workload) check() bool {
	if !w.pod.exists() {
		ref := w.root.get("spec", "workloadRef")
		w.find(Unknown, "workload-ref", ref, "the pod comes from "+ref.get("kind").text()+" "+ref.get("name").text()+notFound,
			"pass that object's manifest as another PATH")
		return true
	}
	if !slices.ContainsFunc(w.containers, func(k *container) bool { return k.chosen }) {
		return false
	}
	w.checkPlacement()
	var ahead span // until the containers so far have all ended
	for _, k := range w.containers {
		if !k.chosen {
			ahead.unknown = true
			continue
		}
		if k.misspeltJob() {
			k.checkSpelling()
			ahead.unknown = true
			continue
		}
		s := k.checkSettings()
		ahead = ahead.alongside(k.checkTiming(s, ahead))
		k.checkSpelling()
		if k.oneOff() {
			k.checkOneOff()
		} else {
			k.checkProbes(s)
			k.checkReach(s)
		}
		roleFile, _ := s.Release.RoleFile()
		k.checkRoleFile(roleFile)
		k.checkUser()
		k.checkCommand()
	}
	w.checkStrategy()
	return true
}

func (w *workload) find(s Severity, rule string, at field, problem, fix string) {
	f := Finding{s, rule, at.obj.file, at.obj.String(), at.path, problem, fix}
	if !slices.Contains(w.Findings, f) { // containers share the pod's fields
		w.Findings = append(w.Findings, f)
	}
}
