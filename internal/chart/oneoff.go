package chart

import (
	"slices"
	"strings"
)

// oneOff reports whether the container sets LASTCALL_RUN, and so runs one task and exits.
func (k *container) oneOff() bool {
	v := k.env.lookup(envRun)
	return strings.TrimSpace(v.value) != "" || v.unknown != "" && v.maybeIn == ""
}

// checkOneOff takes the place of the checks of probes.
func (k *container) checkOneOff() {
	restarts := slices.Contains([]string{"", "Always"}, k.pod.get("restartPolicy").text())
	if k.sidecar || restarts && !k.isJob() {
		k.find(Fail, "one-off", k.env.lookup(envRun).at, "the container exits after one run of the task, and is restarted to run it again",
			"remove "+envRun+", or move the container to a Job or CronJob")
		return
	}
	for _, key := range []string{"startupProbe", "livenessProbe"} {
		if probe := k.spec.get(key); probe.filled() && (!probe.get("exec").exists() || asksFor(probe, liveURL) || asksFor(probe, readyURL)) {
			k.find(Fail, "one-off", probe, "with "+envRun+" nothing listens, so the probe fails and the run is cut", "remove the probe")
		}
	}
}
