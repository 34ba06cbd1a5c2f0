package chart

import (
	"fmt"
	"path"
	"regexp"
	"slices"
)

// checkPlacement finds fields at a level where Kubernetes drops or refuses them.
func (w *workload) checkPlacement() {
	misplaced := func(in field, key, belongs string) {
		if f := in.get(key); f.exists() {
			w.find(Fail, "misplaced", f, "Kubernetes has no "+key+" at this level, so it never takes effect", "move it to "+belongs)
		}
	}
	const grace = "terminationGracePeriodSeconds"
	for _, level := range []field{w.root.get("spec"), w.template, w.pod} {
		for _, key := range []string{"readinessProbe", "livenessProbe", "startupProbe", "lifecycle"} {
			misplaced(level, key, "the container")
		}
		if level.path != w.pod.path {
			misplaced(level, grace, w.pod.path)
		}
	}
	for _, k := range w.containers {
		if k.chosen {
			misplaced(k.spec, grace, w.pod.path)
			misplaced(k.spec, "preStop", "the container's lifecycle")
		}
	}
}

// readyURL matches a URL in a command, or a probe's path, that ends in /ready.
var readyURL = regexp.MustCompile(`(^|^/|(://[^/\s]+|localhost|:\d+)/)ready/?($|[?#\s"';&|])`)

func (k *container) checkProbes() {
	if probe := k.spec.get("readinessProbe"); !probe.filled() {
		k.find(Fail, "no-readiness", probe, "with no readiness probe, the pod gets traffic before the service has started",
			"add a readinessProbe with httpGet on /ready")
	}
	probe := k.spec.get("livenessProbe")
	target := append(probe.get("exec", "command").texts(), probe.get("httpGet", "path").text())
	if slices.ContainsFunc(target, readyURL.MatchString) {
		k.find(Fail, "liveness-on-ready", probe,
			"/ready answers 503 whenever the service wants no traffic, which is no reason to kill it",
			"probe /live")
	}
}

// checkRoleFile looks at the innermost mount that holds the file.
func (k *container) checkRoleFile(file string) {
	if file == "" {
		return
	}
	if !path.IsAbs(file) {
		file = path.Join(k.spec.get("workingDir").text(), file)
	}
	mounts := k.spec.get("volumeMounts").items()
	for dir := path.Join("/", file); dir != "/"; dir = path.Dir(dir) {
		i := slices.IndexFunc(mounts, func(m field) bool { return path.Join("/", m.get("mountPath").text()) == dir })
		if i < 0 {
			continue
		}
		if f := subPath(mounts[i]); f.exists() {
			k.find(Fail, "role-subpath", f, "a file mounted this way never changes, so the service would keep its first role",
				"mount the whole volume as a folder, and point LASTCALL_ROLE at the file in it")
		}
		return
	}
}

// subPath is the field, if any, by which a mount takes only part of its volume.
func subPath(mount field) field {
	for _, key := range []string{"subPath", "subPathExpr"} {
		if f := mount.get(key); f.text() != "" {
			return f
		}
	}
	return field{}
}

func (k *container) checkUser() {
	if k.in.RuntimeUser == nil {
		return
	}
	want := *k.in.RuntimeUser
	user := k.spec.get("securityContext", "runAsUser")
	if ofPod := k.pod.get("securityContext", "runAsUser"); !user.exists() && ofPod.exists() {
		user = ofPod
	}
	fix := fmt.Sprintf("set runAsUser: %d", want)
	if !user.exists() {
		k.find(Unknown, "user", user, "no user is set, so the image decides", fix)
	} else if got := user.number(0); got != want {
		k.find(Fail, "user", user, fmt.Sprintf("the service runs as user %d, not %d", got, want), fix)
	}
}
