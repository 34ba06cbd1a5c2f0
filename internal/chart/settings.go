package chart

import (
	"errors"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
)

const (
	envDrain      = "LASTCALL_DRAIN"
	envBudget     = "LASTCALL_BUDGET"
	envCloseGrace = "LASTCALL_CLOSE_GRACE"
	envMode       = "LASTCALL_ENV"
	envShutdown   = "LASTCALL_SHUTDOWN"
	envRole       = "LASTCALL_ROLE"
	envAddr       = "LASTCALL_ADDR"
	envRun        = "LASTCALL_RUN"
	envAdminAddr  = "LASTCALL_ADMIN_ADDR"
	envAdminToken = "LASTCALL_ADMIN_TOKEN"
)

// settings are a container's, with defaults in place of the unsettled ones.
type settings struct {
	runtime.Settings
	unsettled map[string]bool // variables that are unknown or refused
}

// load reads the settings as the service would. Its error joins one for each variable that is refused.
func (o *Options) load(getenv func(string) string) (runtime.Settings, error) {
	s, err := runtime.LoadSettings(getenv, func(s *runtime.Settings) { s.Shutdown = o.Defaults })
	_, adminErr := admin.LoadSettings(getenv, nil)
	return s, errors.Join(err, adminErr)
}

func (k *container) checkSettings() settings {
	s := settings{unsettled: map[string]bool{}}
	getenv := func(name string) string {
		v := k.env.lookup(name)
		if v.missing != "" {
			k.find(Fail, "setting", v.at, v.missing+", so the container cannot start", "add the key, or correct the reference")
			s.unsettled[name] = true
		}
		if name == envAdminToken && (v.unknown != "" || v.missing != "") {
			return "unknown" // any token will do, and its absence is not certain or is reported above
		}
		if s.unsettled[name] || (v.unknown != "" && v.maybeIn == "") {
			return ""
		}
		return v.value
	}

	var err error
	s.Settings, err = k.in.load(getenv)
	for _, refusal := range leaves(err) {
		at, problem, fix := k.spec.get("env"), refusal.Error(), "correct the value"
		if e, ok := errors.AsType[*env.Error](refusal); ok {
			s.unsettled[e.Name] = true
			v := k.env.lookup(e.Name)
			if v.at.obj != nil {
				at = v.at
			}
			if e.Name == envAdminAddr && strings.Contains(e.Err.Error(), envAdminToken) {
				fix = "add " + envAdminToken + ", from a Secret"
			}
			if v.secret {
				problem = e.Name + ", whose value is in a Secret"
			}
		}
		k.find(Fail, "setting", at, "the runtime would refuse "+problem, fix)
	}
	if err != nil {
		s.Settings, _ = k.in.load(getenv) // without what was refused
	}

	k.checkResolved(s)
	if s.Development {
		k.find(Fail, "development", k.env.lookup(envMode).at,
			"development mode skips the drain wait and listens on loopback", "remove "+envMode+", or set it to production")
	}
	if s.Shutdown.Immediate {
		k.find(Fail, "immediate", k.env.lookup(envShutdown).at,
			"immediate mode drops the work in flight at every stop", "remove "+envShutdown+", or set it to graceful")
	}
	return s
}

// checkResolved reports the unknown variables that a verdict depends on. Any absent
// envFrom source might set a mode, so only its bearing on the timings counts.
func (k *container) checkResolved(s settings) {
	var guessed []string
	timings := []string{envDrain, envBudget, envCloseGrace}
	if k.oneOff() {
		timings = timings[1:]
	}
	modes := []string{envMode, envShutdown}
	if slices.ContainsFunc(k.spec.get("volumeMounts").items(), func(m field) bool { return subPath(m).exists() }) {
		modes = append(modes, envRole)
	}
	for _, name := range slices.Concat(timings, modes) {
		switch v := k.env.lookup(name); {
		case v.unknown == "":
			continue
		case v.maybeIn == "":
			k.find(Unknown, "unresolved", v.at, name+" "+v.unknown,
				"pass its source as another PATH, or its value with --env "+name+"=VALUE")
		case slices.Contains(timings, name):
			guessed = append(guessed, name)
		}
		s.unsettled[name] = true
	}
	if len(guessed) > 0 {
		v := k.env.lookup(guessed[0])
		k.find(Unknown, "unresolved", k.spec.get("envFrom"), strings.Join(guessed, ", ")+" "+v.unknown,
			"pass it as another PATH or, if it holds no setting, pass --ignore-env-from "+v.maybeIn)
	}
}

// leaves undoes errors.Join, however nested.
func leaves(err error) (all []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			all = append(all, leaves(err)...)
		}
	} else if err != nil {
		all = append(all, err)
	}
	return all
}
