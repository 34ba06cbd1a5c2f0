//go:build unix

package rolling

import (
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/shutdown"
)

var long = flag.Bool("long", false, "go on for at least 5,000,000 requests and 50 shutdowns")

const shortPeriod = 2 * time.Second

func choosePlan() plan {
	var tasks []task
	for i := range 8 {
		tasks = append(tasks, task{Name: fmt.Sprint("sync-", i), Period: shortPeriod})
	}
	if !*long {
		return plan{
			replicas: 2, clients: 8, pause: 20 * time.Millisecond, drain: 2 * time.Second, hold: 250 * time.Millisecond,
			tasks: tasks, requests: 1000, shutdowns: 4, limit: time.Minute,
		}
	}
	return plan{
		replicas: 3, clients: 64, drain: shutdown.DefaultSettings().Drain, hold: 5 * time.Second,
		tasks:    append(tasks, task{Name: "report", Period: 30 * time.Second, Work: 18 * time.Second}), // outlasts a shutdown
		requests: 5_000_000, shutdowns: 50, limit: 45 * time.Minute,
	}
}

// The subjects run side by side, so that they meet the same machine.
func TestRollingDeploy(t *testing.T) {
	if !*long {
		need.Long(t)
	}
	t.Parallel()
	server := pgtest.Start(t)
	var subjects sync.WaitGroup
	defer subjects.Wait()
	try := func(name string, s subject, schema string, assert func(*testing.T, verdict)) {
		subjects.Go(func() {
			t.Run(name, func(t *testing.T) {
				database := server.Database(t)
				pgtest.Exec(t, database, schema)
				v := runDeploy(t, choosePlan(), s, database)
				t.Logf("\n%v", v)
				assert(t, v)
			})
		})
	}

	try("lastcall", subject{program: "lastcall", promote: lastcallPromote}, "", func(t *testing.T, v verdict) {
		for check, f := range v.faults {
			t.Errorf("%s: %d, the first being %s", check, f.count, f.first)
		}
		if v.slots == 0 || v.cancelledActions == 0 {
			t.Error("no slot was due or no action was handed back, so the deploy shows too little")
		}
	})
	// Its faults are printed, and are not lastcall's to answer for.
	try("usual", subject{program: "usual", promote: usualPromote}, usualSchema, func(t *testing.T, v verdict) {
		if v.faults[failedRequest].count > v.requests/2 || v.faults[lostSlot].count > v.slots/2 || v.actions == 0 {
			t.Error("the usual service does not work, so it is no fair comparison")
		}
	})
	if *long {
		return
	}
	immediate := subject{program: "lastcall", promote: lastcallPromote, env: []string{"LASTCALL_SHUTDOWN=immediate"}}
	try("immediate", immediate, "", func(t *testing.T, v verdict) {
		for _, check := range []string{failedRequest, badExit, cutSlow} {
			if v.faults[check].count == 0 {
				t.Errorf("the negative control has no %s", check)
			}
		}
	})
}
