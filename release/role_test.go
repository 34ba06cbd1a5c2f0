package release_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

// start runs Module under a coordinator until the test ends.
func start(t *testing.T, role string, source release.Source) *release.State {
	t.Helper()
	sd := shutdown.New(shutdown.Settings{Budget: time.Second, CloseGrace: time.Minute}, zap.NewNop())
	var state *release.State
	opts := []fx.Option{fx.NopLogger, release.Module, fx.Supply(sd, release.Settings{Role: role}), fx.Populate(&state)}
	if source != nil {
		opts = append(opts, fx.Provide(func() release.Source { return source }))
	}
	done := make(chan shutdown.Report)
	go func() { done <- sd.Run(fx.New(opts...).Start, "") }()
	t.Cleanup(func() {
		sd.Stop("test")
		if r := <-done; r.ExitCode != 0 {
			t.Errorf("shutdown: %+v", r)
		}
	})
	<-sd.Started()
	return state
}

func want(t *testing.T, s *release.State, after time.Duration, role release.Role) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if s.Role() != role {
		t.Fatalf("role is %s, want %s", s.Role(), role)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// manual is a source that the test speaks for.
type manual chan func(release.Role, error)

func (m manual) Watch(c context.Context, report func(release.Role, error)) {
	m <- report
	<-c.Done()
}

func TestSettings(t *testing.T) {
	for text, role := range map[string]string{
		"": "", " Active ": "active", "STANDBY": "standby", "File: /Etc/Role ": "file:/Etc/Role", `file:C:\role`: `file:C:\role`,
	} {
		fromEnv, fromCode := release.DefaultSettings(), release.Settings{Role: text}
		must(t, fromEnv.Load(func(name string) string { return map[string]string{"LASTCALL_ROLE": text}[name] }))
		must(t, fromCode.Load(func(string) string { return "" }))
		if fromEnv.Role != role || fromEnv.Service != "" || fromEnv.Release == "" || fromCode != fromEnv {
			t.Errorf("%q gives %+v and %+v, want role %q", text, fromEnv, fromCode, role)
		}
	}
	for _, bad := range [][2]string{
		{"LASTCALL_ROLE", "primary"}, {"LASTCALL_ROLE", "file:"}, {"LASTCALL_ROLE", "active:x"},
		{"LASTCALL_SERVICE", "a\nb"}, {"LASTCALL_RELEASE", strings.Repeat("x", 254)},
	} {
		var s release.Settings
		err := s.Load(func(name string) string { return map[string]string{bad[0]: bad[1]}[name] })
		if err == nil || !strings.Contains(err.Error(), bad[0]) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestASettingWinsOverASource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want(t, start(t, "", nil), 0, release.Active)
		want(t, start(t, "standby", nil), 0, release.Standby)
		want(t, start(t, "active", make(manual)), 0, release.Active)
	})
}

func TestAFailingSourceKeepsItsAnswerFor30s(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, down := make(manual, 1), errors.New("down")
		s := start(t, "", source)
		report := <-source
		want(t, s, time.Hour, release.Standby)
		report(release.Active, nil)
		report("", down)
		want(t, s, 29*time.Second, release.Active)
		report(release.Active, nil)
		report("", down)
		want(t, s, 29*time.Second, release.Active)
		report("", down)
		want(t, s, time.Second, release.Standby)
		report(release.Active, nil)
		want(t, s, time.Hour, release.Active)
		report("", nil)
		want(t, s, 0, release.Standby)
	})
}

func TestAPollThatHangsIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hang sync.Mutex
		free := make(chan struct{})
		defer close(free)
		s := start(t, "", release.Poll(time.Second, func(context.Context) (release.Role, error) {
			if !hang.TryLock() {
				<-free
			}
			return release.Active, nil
		}))
		want(t, s, 40*time.Second, release.Active)
		want(t, s, time.Second, release.Standby)
	})
}

func TestFollowersSeeEveryChangeInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := make(manual, 1)
		s := start(t, "", source)
		report := <-source
		var seen []release.Role
		var stop func()
		stop = s.Follow(func(r release.Role) {
			if seen = append(seen, r); len(seen) == 3 {
				stop()
			}
		})
		for _, r := range []release.Role{"standby", "active", "active", "preview", "active"} {
			report(r, nil)
		}
		if !slices.Equal(seen, []release.Role{"standby", "active", "standby"}) {
			t.Fatal(seen)
		}
	})
}

func TestRoleFileAsPeopleSaveIt(t *testing.T) {
	for text, role := range map[string]release.Role{
		"active": release.Active, "\ufeff Active\r\n": release.Active, `"active"`: release.Active,
		"\xff\xfea\x00c\x00t\x00i\x00v\x00e\x00\r\x00\n\x00": release.Active,
		"standby": release.Standby, "": release.Standby, "inactive": release.Standby,
	} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "role")
			must(t, os.WriteFile(path, []byte(text), 0o600))
			want(t, start(t, "file:"+path, nil), 0, role)
		})
	}
}

func TestRoleFileFollowsADownwardAPIVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		swap := func(text string) {
			data, err := os.MkdirTemp(dir, "..")
			must(t, err)
			must(t, os.WriteFile(filepath.Join(data, "role"), []byte(text), 0o600))
			must(t, os.Symlink(data, filepath.Join(dir, "..next")))
			must(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
		}
		path := filepath.Join(dir, "role")
		must(t, os.Symlink("..data/role", path))
		s := start(t, "file:"+path, nil)
		want(t, s, time.Minute, release.Standby)
		swap("active")
		want(t, s, 100*time.Millisecond, release.Active)

		must(t, os.WriteFile(path, nil, 0o600)) // rewritten in place, and read halfway
		want(t, s, 110*time.Millisecond, release.Active)
		must(t, os.WriteFile(path, []byte("active"), 0o600))
		want(t, s, 50*time.Millisecond, release.Active)

		swap("") // the label was removed
		want(t, s, 150*time.Millisecond, release.Standby)
		swap("active")
		want(t, s, 150*time.Millisecond, release.Active)
		must(t, os.Remove(path))
		want(t, s, 29*time.Second, release.Active)
		want(t, s, 2*time.Second, release.Standby)
	})
}
