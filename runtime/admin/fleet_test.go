package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func replica(t *testing.T, p storetest.Place, role string, opts ...fx.Option) *runtimetest.Service {
	env := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s", "LASTCALL_ROLE": role}
	return env.Start(t, admin.Module, p.Option(), fx.Options(opts...))
}

func shows(t *testing.T, s *runtimetest.Service, tasks string) {
	t.Helper()
	storetest.Eventually(t, "the page shows "+tasks, func() bool { return read(t, s, "").tasks() == tasks })
}

var yearly = periodic.Delay(365 * 24 * time.Hour)

func TestFleet(t *testing.T) {
	t.Parallel()
	storetest.Suite{"a standby shows and controls another replica's runs": func(t *testing.T, p storetest.Place) {
		var runs atomic.Int32
		finish := make(chan struct{})
		task := periodic.Func("sync", yearly, func(context.Context) error {
			if runs.Add(1) == 1 {
				return errors.New("no")
			}
			<-finish
			return nil
		})
		replica(t, p, "active", task)
		s := replica(t, p, "standby", task)
		shows(t, s, "sync failing f")
		if task := read(t, s, "").Tasks.Items[0]; task.LastError != "no" || task.Recent[0].Replica == "" {
			t.Errorf("got %+v", task)
		}
		expect(t, s, ask(204, "POST /run?task=sync"))
		storetest.Eventually(t, "it runs", func() bool { return strings.Contains(admintest.Call(t, s, "GET", "/status").Body, `"running_on"`) })
		expect(t, s, ask(409, "POST /run?task=sync"))
		close(finish)
		shows(t, s, "sync idle fs")
		expect(t, s, ask(204, "POST /pause?task=sync"))
		shows(t, replica(t, p, "standby", task), "sync paused fs")
	}, "actions": func(t *testing.T, p storetest.Place) {
		var export *action.Kind[int, int]
		app := fx.Options(fx.Populate(&export), action.Func("export", func(context.Context, int) (int, error) {
			return 0, action.Permanent(errors.New("no room"))
		}))
		s := replica(t, p, "standby", app)
		if _, err := export.Submit(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		reaches := func(want string) {
			storetest.Eventually(t, "the page shows "+want, func() bool { return fmt.Sprint(read(t, s, "").Actions) == want })
		}
		reaches("{{[{export false 1 0}]} {[{pending }]}}")
		replica(t, p, "active", app)
		reaches("{{[{export true 0 1}]} {[{failed no room}]}}")
	}}.Run(t)
}

func TestAStoreThatHangs(t *testing.T) {
	need.Long(t) // each step waits out a timeout of the store
	t.Parallel()
	server := pgtest.Start(t)
	proxy := server.Proxy(t, server.Database(t))
	s := replica(t, storetest.Place{Address: proxy.URL, Server: server}, "active", periodic.Func("sync", yearly, admintest.Nothing))
	shows(t, s, "sync idle s")
	proxy.Hang()
	if st := read(t, s, ""); st.Store.Fleet || st.Store.Error == "" || st.tasks() != "sync idle s" {
		t.Errorf("want this process's view and the store's error, got %+v", st)
	}
	expect(t, s, ask(503, "POST /pause?task=sync"))
	equal(t, s.Stop().ExitCode, 0)
}
