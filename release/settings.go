package release

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/internal/valid"
)

// Settings say who this process is, and where its role comes from.
type Settings struct {
	// Service is LASTCALL_SERVICE. It separates services that share a store,
	// and a store refuses to open while it is empty.
	Service string
	// Release is LASTCALL_RELEASE, the name by which this release is promoted.
	Release string
	// Role is LASTCALL_ROLE: "active", "standby" or "file:PATH". Left empty, the
	// app's [Source] decides, and without one the process is active.
	Role string
	// Lease is LASTCALL_LEASE: how long a replica that cannot renew its lease in
	// the store keeps its work, and so how long a crash holds that work up.
	Lease time.Duration
}

const (
	filePrefix  = "file:"
	longestName = 253 // as for a Kubernetes object

	shortestLease, longestLease = 2 * time.Second, time.Hour
)

// DefaultSettings name the release after the build's revision, else "dev".
func DefaultSettings() Settings {
	s := Settings{Release: "dev", Lease: 6 * time.Second}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, b := range info.Settings {
			if b.Key == "vcs.revision" {
				s.Release = b.Value[:min(len(b.Value), 12)]
			}
		}
	}
	return s
}

// Load overrides s from the environment and checks the result, without touching
// any file. The error joins one error for each bad variable.
func (s *Settings) Load(getenv func(string) string) error {
	// A value set in code goes through the same parser as one from outside.
	read := func(name string, into *string, parse func(string) (string, error)) error {
		get := func(string) string { return cmp.Or(strings.TrimSpace(getenv(name)), *into) }
		*into = strings.TrimSpace(*into)
		return env.Read(get, name, into, parse)
	}
	s.Lease = cmp.Or(s.Lease, DefaultSettings().Lease)
	lease := func(name string) string { return cmp.Or(strings.TrimSpace(getenv(name)), s.Lease.String()) }
	err := errors.Join(
		env.Read(lease, "LASTCALL_LEASE", &s.Lease, parseLease),
		read("LASTCALL_SERVICE", &s.Service, parseName),
		read("LASTCALL_RELEASE", &s.Release, parseName),
		read("LASTCALL_ROLE", &s.Role, parseRoleSetting),
	)
	if s.Release == "" {
		s.Release = DefaultSettings().Release
	}
	return err
}

// RoleFile returns the path of the file that holds the role, if there is one.
func (s Settings) RoleFile() (string, bool) {
	if path, ok := strings.CutPrefix(s.Role, filePrefix); ok {
		return path, true
	}
	return "", false
}

func parseName(s string) (string, error) {
	if !valid.Line(s, longestName) {
		return "", fmt.Errorf("want one line of text, of at most %d bytes", longestName)
	}
	return s, nil
}

func parseLease(s string) (time.Duration, error) {
	d, err := env.Duration(s)
	if err == nil && (d < shortestLease || d > longestLease) {
		err = errors.New("want 2s to 1h")
	}
	return d, err
}

func parseRoleSetting(s string) (string, error) {
	word, path, hasPath := strings.Cut(s, ":")
	word, path = strings.ToLower(strings.TrimSpace(word)), strings.TrimSpace(path)
	switch {
	case !hasPath && Role(word).known():
		return word, nil
	case word+":" == filePrefix && path != "":
		return filePrefix + path, nil
	}
	return "", errors.New("want active, standby or file:PATH")
}
