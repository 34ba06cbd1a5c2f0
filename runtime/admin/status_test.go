package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

type components struct{ Items []struct{ Component string } }

// status is the JSON as a client reads it.
type status struct {
	Release, Role, Stage string
	Store                struct {
		Fleet bool
		Error string
	}
	Shutdown struct {
		Cause      string
		WaitingFor components `json:"waiting_for"`
	}
	Unfinished components
	InFlight   components `json:"in_flight"`
	Tasks      struct {
		Total, Matched int
		States         map[string]int
		Items          []struct {
			Name, State string
			Next        time.Time
			LastError   string `json:"last_error"`
			Recent      []struct{ Outcome, Replica string }
		}
	}
	Actions struct {
		Kinds struct {
			Items []struct {
				Kind            string
				Known           bool
				Pending, Failed int
			}
		}
		Latest struct {
			Items []struct{ State, Error string }
		}
	}
}

func read(t testing.TB, s *runtimetest.Service, query string) (st status) {
	t.Helper()
	res := admintest.Call(t, s, "GET", "/status?"+query)
	if err := json.Unmarshal([]byte(res.Body), &st); err != nil {
		t.Fatalf("%v in %d %s", err, res.Status, res.Body)
	}
	return st
}

// tasks gives each task as its name, its state and the initials of its runs' outcomes.
func (st status) tasks() string {
	var all []string
	for _, task := range st.Tasks.Items {
		strip := ""
		for _, run := range task.Recent {
			strip += run.Outcome[:1]
		}
		all = append(all, strings.TrimSpace(task.Name+" "+task.State+" "+strip))
	}
	return strings.Join(all, ", ")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func hourly(name string, run func(context.Context) error, opts ...periodic.Option) fx.Option {
	return periodic.Func(name, periodic.Every(time.Hour), run, opts...)
}

func untilCancelled(c context.Context) error { <-c.Done(); return c.Err() }

func TestTroubledTasksComeFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		s := runtimetest.Env{"LASTCALL_RELEASE": "v7"}.Start(t, admin.Module,
			hourly("a", admintest.Nothing),
			periodic.Func("daily", periodic.Every(24*time.Hour), untilCancelled),
			hourly("hung", untilCancelled),
			hourly("slow", untilCancelled, periodic.Timeout(time.Second)),
			hourly("worse", func(context.Context) error {
				if runs++; runs > 23 {
					return errors.New("<b>no</b>\xff" + strings.Repeat("x", 1<<20))
				}
				return nil
			}))
		s.Advance(25*time.Hour + time.Minute)
		st := read(t, s, "")
		n := strings.Repeat
		equal(t, st.tasks(), "slow failing "+n("t", 20)+", worse failing "+n("s", 18)+"ff, hung overrunning, a idle "+n("s", 20)+", daily running")
		equal(t, fmt.Sprint(st.Release, " ", st.Role, " ", st.Stage, st.InFlight), "v7 active ready{[{task hung} {task daily}]}")
		equal(t, time.Until(st.Tasks.Items[0].Next), 59*time.Minute)
		if text := st.Tasks.Items[1].LastError; !strings.HasPrefix(text, "<b>no</b>") || len(text) > 3000 {
			t.Errorf("the last error has %d bytes: %.20s", len(text), text)
		}
	})
}

func TestFilterAndPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, admin.Module, admintest.Tenants(10_000, func(c context.Context) error {
			if run, _ := ctx.RunOf(c); run.Name == "tenant-009876" {
				return errors.New("no")
			}
			return nil
		}))
		s.Advance(time.Second)
		st := read(t, s, "")
		equal(t, fmt.Sprint(st.Tasks.Total, len(st.Tasks.Items), st.Tasks.States["idle"]), "10000 50 9999")
		for query, want := range map[string]string{
			"limit=2":                    "tenant-009876 failing f, tenant-000000 idle s",
			"offset=9999":                "tenant-009999 idle s",
			"offset=9223372036854775807": "",
			"q=+TENANT-004242+":          "tenant-004242 idle s",
			"state=Failing":              "tenant-009876 failing f",
			"state=paused":               "",
		} {
			equal(t, read(t, s, query).tasks(), want)
		}
		expect(t, s, ask(400, "GET /status?limit=1001"), ask(400, "GET /status?offset=-1"), ask(400, "GET /status?state=fine"))
	})
}

func TestControls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "../a b?#&=é"
		task := "?task=" + url.QueryEscape(name)
		app := fx.Options(admin.Module, hourly(name, func(context.Context) error { time.Sleep(time.Second); return nil }))
		s := runtimetest.Start(t, app)
		expect(t, s, ask(204, "POST /run"+task), ask(409, "POST /run"+task), ask(204, "POST /pause"+task),
			ask(404, "POST /run?task=absent"), ask(400, "POST /run"))
		s.Advance(90 * time.Minute)
		equal(t, read(t, s, "").tasks(), name+" paused s")
		expect(t, s, ask(204, "POST /resume"+task))
		s.Advance(time.Hour)
		equal(t, read(t, s, "").tasks(), name+" idle ss")
		equal(t, len(s.Log("admin control")), 3)

		expect(t, runtimetest.Env{"LASTCALL_ROLE": "standby"}.Start(t, app), ask(409, "POST /run"+task))
	})
}

func TestANewTaskDoesNotInheritAStrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var scheduler *periodic.Scheduler
		s := runtimetest.Start(t, admin.Module, hourly("a", func(context.Context) error { return errors.New("no") }), fx.Populate(&scheduler))
		s.Advance(2 * time.Hour)
		if err := errors.Join(scheduler.Remove("a"), scheduler.Add("a", periodic.Every(time.Hour), admintest.Nothing)); err != nil {
			t.Fatal(err)
		}
		s.Advance(time.Hour)
		equal(t, read(t, s, "").tasks(), "a idle s")
	})
}

func BenchmarkStatus(b *testing.B) {
	for _, n := range []int{10, 10_000, 100_000} {
		b.Run(fmt.Sprint("tasks=", n), func(b *testing.B) { benchmarkStatus(b, n, fx.Options()) })
	}
	b.Run("tasks=10000,sqlite", func(b *testing.B) {
		benchmarkStatus(b, 10_000, storetest.Place{Address: filepath.Join(b.TempDir(), "store.db")}.Option())
	})
}

func benchmarkStatus(b *testing.B, n int, store fx.Option) {
	env := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s", "LASTCALL_LOG_LEVEL": "warn"}
	var ran sync.WaitGroup
	ran.Add(n)
	s := env.Start(b, admin.Module, store, admintest.Tenants(n, func(context.Context) error { ran.Done(); return nil }))
	ran.Wait()
	storetest.Eventually(b, "the runs are recorded", func() bool { return read(b, s, "").Tasks.States["idle"] == n })
	size := 0
	for b.Loop() {
		size = len(admintest.Call(b, s, "GET", "/status").Body)
	}
	b.ReportMetric(float64(size), "body-bytes")
}
