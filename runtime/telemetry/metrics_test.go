package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/runtime/telemetry"
	"github.com/lastcall/lastcall/shutdown"
)

var modules = fx.Options(admin.Module, telemetry.Module)

// metrics are the lastcall_ series, named as in task_runs_total{failed,sync}.
type metrics map[string]float64

const absent = -1

var noise = regexp.MustCompile(`^lastcall_|service_name="[^"]*",?|\w+="|"`)

func scrape(t testing.TB, s *runtimetest.Service) metrics {
	t.Helper()
	m := metrics{}
	for line := range strings.Lines(admintest.Call(t, s, "GET", "/metrics").Body) {
		if i := strings.LastIndex(line, " "); strings.HasPrefix(line, "lastcall_") {
			name := strings.ReplaceAll(noise.ReplaceAllString(line[:i], ""), ",}", "}")
			m[name], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	if strings.Contains(s.Output(), "error gathering") {
		t.Error("the scrape had errors")
	}
	return m
}

func (m metrics) expect(t *testing.T, want metrics) {
	t.Helper()
	for name, value := range want {
		got, ok := m[name]
		if !ok {
			got = absent
		}
		if got != value {
			t.Errorf("%s is %v, want %v", name, got, value)
		}
	}
}

func fail(context.Context) error { return errors.New("no") }

func sleep(d time.Duration) func(context.Context) error {
	return func(c context.Context) error {
		select {
		case <-time.After(d):
		case <-c.Done():
		}
		return c.Err()
	}
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero := float64(time.Now().Unix())
		var sd *shutdown.Coordinator
		s := runtimetest.Env{"LASTCALL_RELEASE": "v7", "LASTCALL_ADMIN_TOKEN": "unasked"}.Start(t, modules, fx.Populate(&sd),
			periodic.Func("good", periodic.Every(time.Minute), sleep(2*time.Second)),
			periodic.Func("bad", periodic.Every(time.Minute), fail),
			periodic.Func("slow", periodic.Every(time.Minute), sleep(time.Hour), periodic.Timeout(time.Second)),
			periodic.Func("hung", periodic.Every(time.Minute), sleep(time.Hour)),
			periodic.Func("hung-delay", periodic.Delay(time.Second), sleep(time.Hour)),
			periodic.Func("rare", periodic.Every(24*time.Hour), fail),
			runtime.RouteFunc("GET /wait", time.Second, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		s.Call("GET", "/wait", "")
		s.Advance(189 * time.Second)
		go s.Call("GET", "/wait", "")
		s.Advance(0)
		scrape(t, s) // which must not count anything twice
		scrape(t, s).expect(t, metrics{
			"info{v7}": 1, "role{active}": 1, "role{standby}": 0, "stage{ready}": 1, "unfinished{}": 0, "store_up{}": absent,
			"requests_in_flight{GET /wait}": 1, "request_deadlines_exceeded_total{GET /wait}": 1,
			"task_runs_total{succeeded,good}": 3, "task_runs_total{failed,bad}": 3, "task_runs_total{timed_out,slow}": 3,
			"task_runs_total{failed,rare}": 0, "task_run_duration_seconds_sum{good}": 6, "task_run_lateness_seconds_count{good}": 3,
			"task_skipped_slots_total{hung}": 2, "task_skipped_slots_total{good}": 0,
			"tasks{failing}": 2, "tasks{overrunning}": 2, "tasks{idle}": 2,
			"task_last_success_timestamp_seconds{good}":   zero + 182,
			"task_last_success_timestamp_seconds{bad}":    absent,
			"task_last_failure_timestamp_seconds{bad}":    zero + 180,
			"task_running_since_timestamp_seconds{hung}":  zero + 60,
			"task_next_run_timestamp_seconds{rare}":       zero + 86400,
			"task_next_run_timestamp_seconds{hung-delay}": zero + 190,
		})
		sd.Incomplete("lost")
		s.Signal(syscall.SIGTERM)
		s.Advance(time.Second)
		scrape(t, s).expect(t, metrics{"stage{ready}": 0, "stage{drain}": 1, "unfinished{}": 1})
		s.Wait()
	})
}

func TestNothingIsDueOnStandbyOrPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero := float64(time.Now().Unix())
		s := runtimetest.Env{"LASTCALL_ROLE": "standby"}.Start(t, modules,
			periodic.Func("shared", periodic.Every(time.Minute), fail),
			periodic.Func("local", periodic.Every(time.Minute), fail, periodic.EveryReplica()),
			periodic.Func("held", periodic.Every(time.Minute), fail, periodic.EveryReplica()))
		admintest.Call(t, s, "POST", "/pause?task=held")
		scrape(t, s).expect(t, metrics{
			"role{standby}": 1, "task_paused{held}": 1, "task_paused{shared}": 0,
			"task_next_run_timestamp_seconds{shared}": absent,
			"task_next_run_timestamp_seconds{held}":   absent,
			"task_next_run_timestamp_seconds{local}":  zero + 60,
		})
	})
}

func TestLabelsStayBounded(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var scheduler *periodic.Scheduler
		s := runtimetest.Env{"LASTCALL_LOG_LEVEL": "warn"}.Start(t, modules, fx.Populate(&scheduler),
			admintest.Tenants(100_000, admintest.Nothing), periodic.Func("weekly", periodic.Cron("@weekly"), fail))
		err := errors.Join(scheduler.Add("late", periodic.Delay(time.Hour), fail), scheduler.Add("hung", periodic.Every(time.Second), sleep(time.Hour)))
		s.Advance(3 * time.Second)
		before := scrape(t, s)
		if err := errors.Join(err, scheduler.Remove("hung")); err != nil {
			t.Fatal(err)
		}
		after, tasks, runs := scrape(t, s), 0, 0.0
		for name, value := range after {
			if strings.HasPrefix(name, "task_runs_total{succeeded") {
				tasks, runs = tasks+1, runs+value
			}
		}
		if tasks != 201 || runs != 100_000 || len(after) > 7000 {
			t.Errorf("%v runs under %d labels, in %d series", runs, tasks, len(after))
		}
		after.expect(t, metrics{"task_paused{weekly}": 0, "tasks{failing}": 1})
		for name, value := range before {
			if strings.Contains(name, "_total{") && after[name] < value {
				t.Errorf("%s fell from %v to %v", name, value, after[name])
			}
		}
	})
}

func TestTasksWithoutALabelAreStillCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, modules, admintest.Tenants(205, fail))
		s.Advance(time.Second)
		scrape(t, s).expect(t, metrics{"other_tasks_troubled{}": 5, "task_runs_total{failed,(other)}": 5})
	})
}

func TestTheAuthorsRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		s := runtimetest.Start(t, telemetry.Module, fx.Supply(registry), admintest.Tenants(1, fail))
		s.Advance(time.Second)
		if families, err := registry.Gather(); err != nil || len(families) < 10 || strings.Contains(s.Output(), "nothing serves") {
			t.Errorf("%d families, %v", len(families), err)
		}
		if !strings.Contains(runtimetest.Start(t, telemetry.Module).Output(), "nothing serves the metrics") {
			t.Error("no warning of metrics that nobody can read")
		}
	})
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command(need.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestMetricsPassTheLinter(t *testing.T) {
	var text string
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Env{"LASTCALL_SERVICE": "shop"}.Start(t, modules, periodic.Func(`a "b" \ é`, periodic.Delay(time.Hour), fail))
		s.Advance(time.Second)
		text = admintest.Call(t, s, "GET", "/metrics").Body
	})
	if !strings.Contains(text, "go_goroutines") || !strings.Contains(text, `lastcall_role{role="active",service_name="shop"} 1`) {
		t.Errorf("the default registry or the service is missing:\n%s", text)
	}
	promtool(t, text, "check", "metrics")
}

func BenchmarkScrape(b *testing.B) {
	for _, n := range []int{10, 10_000, 100_000} {
		b.Run(fmt.Sprint("tasks=", n), func(b *testing.B) {
			s := runtimetest.Env{"LASTCALL_DRAIN": "0s", "LASTCALL_LOG_LEVEL": "warn"}.Start(b, modules, admintest.Tenants(n, admintest.Nothing))
			storetest.Eventually(b, "every task has run", func() bool { return int(scrape(b, s)["tasks{idle}"]) == n })
			size := 0
			for b.Loop() {
				size = len(admintest.Call(b, s, "GET", "/metrics").Body)
			}
			b.ReportMetric(float64(size), "body-bytes")
		})
	}
}
