package runtime_test

import (
	"errors"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func TestSettingsAsPeopleTypeThem(t *testing.T) {
	env := map[string]string{"LASTCALL_ENV": " Development\r", "LASTCALL_BUDGET": "1M 30s", "LASTCALL_SHUTDOWN": "IMMEDIATE", "LASTCALL_CLOSE_GRACE": " "}
	s, err := runtime.LoadSettings(func(name string) string { return env[name] }, func(s *runtime.Settings) {
		s.Addr, s.Shutdown.Drain, s.Shutdown.Budget = ":9000", time.Minute, time.Second
	})
	if err != nil || s.Addr != "127.0.0.1:9000" || s.Shutdown != (shutdown.Settings{Budget: 90 * time.Second, CloseGrace: 3 * time.Second, Immediate: true}) {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestABadSettingStopsTheStart(t *testing.T) {
	for _, tc := range [][3]string{
		{"LASTCALL_BUDGET", "20", "as in 20s"}, {"LASTCALL_BUDGET", "0s", "at least"}, {"LASTCALL_DRAIN", "-1s", "at least"},
		{"LASTCALL_CLOSE_GRACE", "999999h", "30 days"}, {"LASTCALL_ENV", "prod", "production or development"},
		{"LASTCALL_SHUTDOWN", "fast", "graceful or immediate"}, {"LASTCALL_ADDR", "8080", ":8080"},
		{"LASTCALL_ROLE", "primary", "standby"}, {"LASTCALL_LOG_LEVEL", "loud", "debug"},
		{"LASTCALL_LEASE", "30", "as in 30s"}, {"LASTCALL_LEASE", "0s", "2s to 1h"}, {"LASTCALL_LEASE", "2h", "2s to 1h"},
	} {
		synctest.Test(t, func(t *testing.T) {
			want(t, runtimetest.Env{tc[0]: tc[1]}.Launch(t).Wait(), 3, "start failed: "+tc[0]+"=", tc[2])
		})
	}
}

func TestCodeSetsDefaultsFromAnywhereAndTheEnvironmentWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defaults := fx.Module("m", runtime.Defaults(func(s *runtime.Settings) { s.Shutdown.Drain = 7 * time.Second }))
		for env, drain := range map[string]time.Duration{"": 7 * time.Second, "1s": time.Second} {
			if r := (runtimetest.Env{"LASTCALL_DRAIN": env}).Start(t, defaults).Stop(); r.Stages[shutdown.Drain] != drain {
				t.Errorf("%q: %v", env, r.Stages)
			}
		}
	})
}

func TestDevelopmentLogsForPeople(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Env{"LASTCALL_ENV": "development"}.Start(t)
		if r := svc.Stop(); r.Stages[shutdown.Drain] != 0 || !strings.Contains(svc.Output(), "\tINFO\tshutdown complete\t") {
			t.Error(r.Stages)
		}
	})
}

func TestAnUnknownVariableIsWarnedOfWithoutItsValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := runtimetest.Env{"LASTCALL_ADMIN_TOKN": "hunter2", "LASTCALL_SERVICE": "shop", "LASTCALL_PORT": "tcp://10.0.0.7:80"}.Start(t)
		warned := svc.Log("an unknown variable is ignored")
		if len(warned) != 1 || warned[0].Fields["nearest"] != "LASTCALL_ADMIN_TOKEN" || strings.Contains(svc.Output(), "hunter2") {
			t.Error(warned)
		}
	})
}

func TestWithTheAddressOffTheAdminListenerAnswersTheProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr trail
		svc := runtimetest.Env{"LASTCALL_ADDR": "Off"}.Start(t, admin.Module,
			runtime.RouteFunc("/", time.Second, http.NotFound), periodic.Func("t", periodic.Delay(time.Hour), tr.step("ran")))
		probe := func(path string, status int) {
			t.Helper()
			svc.Advance(time.Second)
			res, err := svc.Admin.Get("http://localhost" + path)
			if err != nil || res.StatusCode != status {
				t.Fatal(path, res, err)
			}
			_ = res.Body.Close()
		}
		probe("/ready", 200)
		if res := svc.Call("GET", "/live", ""); !errors.Is(res.Err, syscall.ECONNREFUSED) || !strings.Contains(svc.Output(), `"routes_not_served":1`) {
			t.Errorf("%+v", res)
		}
		svc.Signal(syscall.SIGTERM)
		probe("/ready", 503)
		probe("/live", 200)
		want(t, svc.Wait(), 0)
		tr.want(t, "ran")
	})
}

func TestSIGHUPFollowsTheModeThatCodeSets(t *testing.T) {
	for development, cause := range map[bool]string{false: "SIGTERM", true: "SIGHUP"} {
		synctest.Test(t, func(t *testing.T) {
			svc := runtimetest.Start(t, runtime.Defaults(func(s *runtime.Settings) { s.Development = development }))
			svc.Signal(syscall.SIGHUP)
			want(t, svc.Stop(), 0, "after "+cause)
		})
	}
}
