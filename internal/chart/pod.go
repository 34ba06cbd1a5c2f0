package chart

import (
	"fmt"
	"path"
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
	// The image may hold the file, or the container write it, so this is never certain.
	k.find(Warn, "role-unmounted", k.env.lookup(envRole).at, "no volume mount is known to hold the role file, so it may be missing or never change",
		"mount a volume at its folder, and give "+envRole+" the absolute path")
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
