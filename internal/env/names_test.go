package env_test

import (
	"slices"
	"testing"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
)

func TestMisspelt(t *testing.T) {
	values := map[string]string{"LASTCALL_PORT": "tcp://10.0.0.7:80", "LASTCALL_WEB_SERVICE_HOST": "10.0.0.8", "LASTCALL_ADMIN_PORT": "9090"}
	for name, want := range map[string]string{
		"LASTCALL_BUGDET": "LASTCALL_BUDGET", "lastcall_budget": "LASTCALL_BUDGET", "LASTCAL_BUDGET": "LASTCALL_BUDGET",
		"LAST_CALL_ENV": "LASTCALL_ENV", "LASTCALL_GRACE": "LASTCALL_CLOSE_GRACE", "LASTCALL_DRAIN_SECONDS": "LASTCALL_DRAIN",
		"LASTCALL_ADMN_ADDR": "LASTCALL_ADMIN_ADDR", "LASTCALL_ADMIN_PORT": "LASTCALL_ADMIN_ADDR", "LASTCALL_SERVICE_NAME": "LASTCALL_SERVICE",

		"LASTCALL_STORE": "", "PATH": "", "BUDGET": "", "INSTALL_ENV": "",

		"LASTCALL_PORT": "", "LASTCALL_SERVICE_HOST": "", "LASTCALL_SERVICE_PORT": "", "LASTCALL_SERVICE_PORT_HTTP": "",
		"LASTCALL_WEB_PORT": "", "LASTCALL_PORT_80_TCP": "", "LASTCALL_WEB_PORT_53_UDP_ADDR": "", "LASTCALL_PORT_80_TCP_PROTO": "",
	} {
		if got, is := env.Misspelt(name, func(name string) string { return values[name] }); got != want || is != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, is, want)
		}
	}
}

func TestEveryVariableThatIsReadIsKnown(t *testing.T) {
	get := func(name string) string {
		if _, is := env.Misspelt(name, nil); is {
			t.Errorf("add %s to the known variables", name)
		}
		return ""
	}
	_, _ = runtime.LoadSettings(get, nil)
	_, _ = admin.LoadSettings(get, nil)
}

func TestNearest(t *testing.T) {
	names := []string{"report", "items-sync", "sweep", "reports", "backup"}
	for typed, want := range map[string][]string{
		"sync":  {"items-sync", "sweep", "backup"},
		"REPOT": {"report", "reports", "sweep"},
	} {
		if got := env.Nearest(typed, names); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}
