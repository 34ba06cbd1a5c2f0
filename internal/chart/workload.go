package chart

import (
	"fmt"
	"slices"
)

// workload is a Workload being checked.
type workload struct {
	Workload
	in         *input
	root       field
	template   field        // the pod's metadata and spec; of another object under workloadRef
	pod        field        // absent if workloadRef was not resolved
	containers []*container // in the order they are sent SIGTERM
}

type container struct {
	*workload
	spec            field
	name            string
	env             environment
	sidecar, chosen bool
}

// workloads lists the objects that run pods, in the order they were read.
func (in *input) workloads() []*workload {
	var all []*workload
	lent := map[*object]bool{} // checked as part of the Rollout that refers to them
	for _, o := range in.objects {
		w := &workload{in: in, root: o.root, Workload: Workload{o.file, o.String(), []Timing{}, []Finding{}}}
		switch ref := o.root.get("spec", "workloadRef"); {
		case o.kind == "Pod":
			if o.root.get("metadata", "annotations", "helm.sh/hook").exists() {
				continue // runs once, and serves nothing
			}
			w.template = o.root
		case o.kind == "Rollout" && ref.filled():
			from := in.lookup(o, ref.get("kind").text(), ref.get("name").text())
			if from == nil {
				all = append(all, w)
				continue
			}
			lent[from] = true
			w.template = templateOf(from)
		case slices.Contains([]string{"Deployment", "StatefulSet", "DaemonSet", "Rollout"}, o.kind):
			w.template = templateOf(o)
		case w.isJob():
			w.template = templateOf(o)
		default:
			continue
		}
		if w.readPod(); w.isJob() && !slices.ContainsFunc(w.containers, func(k *container) bool { return k.oneOff() || k.misspeltJob() }) {
			o.err = nil // it runs another program, so its faults are not for this check
			continue
		}
		all = append(all, w)
	}
	return slices.DeleteFunc(all, func(w *workload) bool { return lent[w.root.obj] })
}

func (w *workload) isJob() bool { return w.root.obj.kind == "Job" || w.root.obj.kind == "CronJob" }

func templateOf(o *object) field {
	switch o.kind {
	case "PodTemplate":
		return o.root.get("template")
	case "CronJob":
		return o.root.get("spec", "jobTemplate", "spec", "template")
	}
	return o.root.get("spec", "template")
}

func (w *workload) readPod() {
	w.pod = w.template.get("spec")
	add := func(spec field, sidecar bool) {
		k := &container{workload: w, spec: spec, name: spec.get("name").text(), sidecar: sidecar}
		k.readEnv()
		w.containers = append(w.containers, k)
	}
	for _, spec := range w.pod.get("containers").items() {
		add(spec, false)
	}
	if len(w.containers) == 0 {
		w.pod.get("containers").refuse("want at least one container")
	}
	for _, spec := range slices.Backward(w.pod.get("initContainers").items()) {
		if spec.get("restartPolicy").text() == "Always" {
			add(spec, true)
		}
	}
}

// choose marks the containers to check: those named, or else those that set a
// LASTCALL_ variable, or else each workload's main one.
func choose(workloads []*workload, names []string) error {
	mark := func(match func(*container) bool) (found bool) {
		for _, w := range workloads {
			for _, k := range w.containers {
				if match(k) {
					k.chosen, found = true, true
				}
			}
		}
		return found
	}
	for _, name := range names {
		if !mark(func(k *container) bool { return k.name == name }) {
			return fmt.Errorf("no workload in the input has a container named %q", name)
		}
	}
	if len(names) == 0 && !mark(func(k *container) bool { return k.env.setsLastcall() && !k.misspeltJob() }) {
		mark(func(k *container) bool { return k == k.main() })
	}
	if len(names) == 0 {
		mark((*container).misspeltJob) // the slip may be in the prefix
	}
	return nil
}

// main is the container that kubectl would pick.
func (w *workload) main() *container {
	name := w.template.get("metadata", "annotations", "kubectl.kubernetes.io/default-container").text()
	return w.containers[max(0, slices.IndexFunc(w.containers, func(k *container) bool { return k.name == name }))]
}
