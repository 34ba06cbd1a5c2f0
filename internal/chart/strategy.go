package chart

import (
	"fmt"
	"strconv"
	"strings"
)

// checkStrategy warns of an update that may take every pod down at once.
func (w *workload) checkStrategy() {
	o, spec := w.root.obj, w.root.get("spec")
	replicas := spec.get("replicas").number(1)
	if hpa := w.in.lookup(o, autoscaler, o.kind+"/"+o.name); hpa != nil && replicas > 0 {
		replicas = hpa.root.get("spec", "minReplicas").number(1)
	}
	if replicas == 0 {
		return
	}
	warn := func(at field, problem, fix string) { w.find(Warn, "strategy", at, problem, fix) }
	allDown := fmt.Sprintf("an update may take down %d of %d pods at once", replicas, replicas)
	const surge = "set maxUnavailable: 0 and maxSurge: 1"

	switch o.kind {
	case "Deployment":
		if kind := spec.get("strategy", "type"); kind.text() == "Recreate" {
			warn(kind, "Recreate stops every pod before it starts a new one", "use RollingUpdate")
		} else if rolling := spec.get("strategy", "rollingUpdate"); unavailable(rolling, replicas) >= replicas {
			warn(rolling.get("maxUnavailable"), allDown, surge)
		}
	case "Rollout":
		if canary := spec.get("strategy", "canary"); unavailable(canary, replicas) >= replicas {
			warn(canary.get("maxUnavailable"), allDown, surge)
		}
		if f := spec.get("strategy", "blueGreen", "maxUnavailable"); share(f, 0, replicas)/100 >= replicas {
			warn(f, allDown, "set maxUnavailable: 0")
		}
	case "StatefulSet":
		rolling := spec.get("updateStrategy", "rollingUpdate")
		switch f := rolling.get("maxUnavailable"); {
		case spec.get("updateStrategy", "type").text() == "OnDelete" || rolling.get("partition").number(0) > 0:
		case replicas == 1:
			warn(spec.get("replicas"), "a StatefulSet stops its only pod before it starts the new one", "run two replicas or more")
		case share(f, 0, replicas)/100 >= replicas:
			warn(f, allDown, "set maxUnavailable: 1")
		}
	case "DaemonSet": // the number of nodes is unknown
		f := spec.get("updateStrategy", "rollingUpdate", "maxUnavailable")
		if f.text() == "100%" && spec.get("updateStrategy", "type").text() != "OnDelete" {
			warn(f, "an update may take down the pods of all nodes at once", "set maxUnavailable: 1")
		}
	}
}

// unavailable is how many pods a rolling update may take down: the share is
// rounded down, but an update that cannot surge takes one.
func unavailable(rolling field, replicas int64) int64 {
	n := share(rolling.get("maxUnavailable"), 25, replicas) / 100
	if share(rolling.get("maxSurge"), 25, replicas) == 0 {
		return max(n, 1)
	}
	return n
}

// share reads a count or a percentage of the replicas, in hundredths of a pod.
func share(f field, absentPercent, replicas int64) int64 {
	if !f.exists() {
		return absentPercent * replicas
	}
	digits, percent := strings.CutSuffix(f.text(), "%")
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		f.want("a whole number or a percentage, as in 25%")
	}
	if percent {
		return int64(n) * replicas
	}
	return int64(n) * 100
}
