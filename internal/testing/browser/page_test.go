package browser

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

var yearly = periodic.Delay(365 * 24 * time.Hour)

func TestControlsWithAToken(t *testing.T) {
	name := `<img src=x onerror="document.title=1">/..?#` + strings.Repeat("W", 100)
	fault := "</code><script>document.title=1</script>" + strings.Repeat("x", 500)
	_, addr := serve(t, runtimetest.Env{"LASTCALL_ADMIN_TOKEN": "secret"},
		periodic.Func(name, yearly, func(context.Context) error { return errors.New(fault) }),
		periodic.Func("a", yearly, admintest.Nothing))
	b := open(t, "http://operator:secret@"+addr)
	b.sees("#rows .name, #rows .error code", regexp.QuoteMeta(name+"|"+fault+"|a"))
	b.sees("#rows img, #rows script", "")
	b.fits("long")

	b.click("#rows li:first-child .run")
	b.sees("#rows .counts", `2 runs · 2 failed\|1 run`)
	b.click("#rows li:first-child .hold")
	b.sees("#rows .hold", `Resume\|Pause`)
	b.click("#rows li:first-child .hold")
	b.sees("#rows .hold", `Pause\|Pause`)
}

func TestTenThousandTasks(t *testing.T) {
	_, addr := serve(t, nil, admintest.Tenants(10_000, func(c context.Context) error {
		if run, _ := ctx.RunOf(c); run.Name == "tenant-009876" {
			return errors.New("the account is closed")
		}
		return nil
	}))
	b := open(t, "http://"+addr)
	b.sees("#rows li:first-child .name, #range", `tenant-009876\|1–50 of 10,000`)
	b.fits("many")

	// A paused task moves up, but not from under the pointer.
	b.click("#rows li:nth-child(4) .hold")
	b.sees("#rows li:nth-child(4) :is(.name, .hold)", `tenant-000002\|Resume`)
	b.click("h1")
	b.sees("#rows li:nth-child(2) :is(.name, .hold)", `tenant-000002\|Resume`)

	b.click("#next")
	b.sees("#rows li:first-child .name, #range", `tenant-000049\|51–100 of 10,000`)
	b.click("[data-state=failing]")
	b.sees("#rows .name", "tenant-009876")
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "4242"))
	b.sees("#none", "No task matches.")
	b.click(`[data-state=""]`)
	b.sees("#rows .name", "tenant-004242")
	b.do(chromedp.Reload())
	b.sees("#rows .name", "tenant-004242")
}

// work takes a varying time, and fails on the runs that fails picks.
func work(fails func(run int) error) func(context.Context) error {
	runs := 0
	return func(context.Context) error {
		time.Sleep(rand.N(30 * time.Millisecond))
		runs++
		return fails(runs)
	}
}

func TestFromReadyThroughAStuckShutdown(t *testing.T) {
	never := func(int) error { return nil }
	task, closer := make(chan struct{}), make(chan struct{})
	until := func(free chan struct{}) func(context.Context) error {
		return func(context.Context) error {
			select {
			case <-free:
			case <-t.Context().Done():
			}
			return nil
		}
	}
	var sd *shutdown.Coordinator
	var export *action.Kind[string, string]
	s, addr := serve(t, runtimetest.Env{"LASTCALL_DRAIN": "1s", "LASTCALL_BUDGET": "2m"}, fx.Populate(&sd, &export),
		sqlite.Store(filepath.Join(t.TempDir(), "shop.db")),
		action.Func("export", func(c context.Context, table string) (string, error) {
			if table == "logs" {
				return "", action.Permanent(errors.New("the bucket is full"))
			}
			if table == "orders" {
				_ = action.Report(c, action.Progress{Done: 2, Total: 3})
				<-c.Done()
			}
			return table + ".csv", c.Err()
		}),
		periodic.Func("items-sync", periodic.Every(100*time.Millisecond), work(never)),
		periodic.Func("partner-feed", periodic.Every(100*time.Millisecond), work(func(run int) error {
			if run%9 == 0 || run > 40 {
				return errors.New("fetch the feed: 503 Service Unavailable")
			}
			return nil
		})),
		periodic.Func("price-cache", periodic.Delay(200*time.Millisecond), work(never), periodic.EveryReplica()),
		periodic.Func("invoices", periodic.Cron("30 2 * * *"), work(never), periodic.RunAtStart()),
		periodic.Func("newsletter", periodic.Cron("0 9 * * MON"), work(never)),
		periodic.Func("search-index", periodic.Every(time.Hour), until(task), periodic.RunAtStart()))
	sd.CloseLast("pool", until(closer))
	for _, table := range []string{"items", "logs", "orders"} {
		if _, err := export.Submit(t.Context(), table); err != nil {
			t.Fatal(err)
		}
	}
	b := open(t, "http://"+addr)
	b.sees("#stage, #role, #release, #scope", `ready\|active\|v1.4.2\|across the fleet`)
	b.sees("#rows li:first-child .counts", `\d+ runs here · ([6-9]|\d\d+) failed.*`) // and stays first
	b.click("[aria-label='Pause: newsletter']")
	b.click("h1")
	b.sees("#toast", "")
	b.sees("#rows .name", `partner-feed\|newsletter\|invoices\|items-sync\|price-cache\|search-index`)
	b.sees("#flight", ".*task search-index.*")
	b.sees("#kinds .pill, #operations .warning", `1 running\|1 succeeded\|1 failed\|the bucket is full`)
	b.fits("ready")

	s.Signal(syscall.SIGTERM)
	b.sees("#stages [aria-current] b, #awaited b", `Workers\|search-index`)
	b.sees("#rows button:enabled", "")
	sd.Incomplete("the partner client did not close")
	b.sees("#unfinished", ".*the partner client did not close.*")
	b.fits("stuck")
	close(task)
	b.sees("#stages [aria-current] b, #awaited b", `Close\|pool`)
	close(closer)
	b.sees("#stage, #lost", `stopped\|The service has stopped.*`)
	b.fits("stopped")
	if report := s.Wait(); len(report.Unfinished) != 1 {
		t.Error(report)
	}
}

// BenchmarkPage is the time from a reload until the first page of tasks is drawn.
func BenchmarkPage(b *testing.B) {
	_, addr := serve(b, nil, admintest.Tenants(10_000, admintest.Nothing))
	page := open(b, "http://"+addr)
	for b.Loop() {
		page.do(chromedp.Reload())
		page.sees("#range", "1–50 of 10,000")
	}
}
