//go:build unix

package rolling

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/internal/testing/traffic"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

// patience bounds each wait for an event.
const patience = time.Minute

// plan is the size of a deploy. It goes on, in whole rounds, until it has
// reached both its requests and its shutdowns, and begins none after limit.
type plan struct {
	replicas, clients   int
	pause               time.Duration // a client's longest, between requests
	drain, hold         time.Duration
	tasks               []task
	requests, shutdowns int
	limit               time.Duration
}

// subject is a service to deploy.
type subject struct {
	program string
	env     []string
	promote func(t *testing.T, database, release string)
}

type replica struct {
	*runtimetest.Process
	name, seat string
}

// deploy is one subject's run, and writes its history.
type deploy struct {
	plan
	subject
	history
	t        *testing.T
	database string
	balancer *balancer
	traffic  *traffic.Load
	file     *os.File // the journal
	unread   []byte
	started  int
}

func runDeploy(t *testing.T, p plan, s subject, database string) verdict {
	file, err := os.Create(filepath.Join(t.TempDir(), "journal"))
	must(t, err)
	defer file.Close()
	d := &deploy{plan: p, subject: s, t: t, database: database, file: file, balancer: startBalancer(t, 2*p.replicas)}
	d.history.tasks = p.tasks

	active, next := "blue", "green"
	fleet := d.start(active, p.replicas)
	d.makeActive(active)
	d.from = time.Now()
	stopLoad := d.startLoad()
	defer stopLoad()
	for len(d.stops) < p.shutdowns || d.traffic.Result().Answered < p.requests {
		if time.Since(d.from) > p.limit {
			t.Errorf("%d requests and %d shutdowns were not reached in %v", p.requests, p.shutdowns, p.limit)
			break
		}
		for i, old := range fleet { // a rolling update
			fleet[i] = d.start(active, 1)[0]
			d.stopUnderLoad(old)
		}
		old := fleet // and a blue/green one, which is rolled back once
		fleet = d.start(next, p.replicas)
		d.makeActive(next)
		d.makeActive(active)
		d.makeActive(next)
		d.stopUnderLoad(old...)
		active, next = next, active
	}
	stopLoad()
	d.to = time.Now()

	d.settle()
	for _, r := range fleet {
		r.Signal(syscall.SIGTERM)
	}
	for _, r := range fleet {
		d.stops = append(d.stops, stop{replica: r.name, code: r.Wait().Code})
	}
	d.read()
	return d.judge()
}

// settle gives the last slots and actions time to finish. The verdict names any that do not.
func (d *deploy) settle() {
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		d.read()
		if faults := d.judge().faults; faults[lostSlot].count+faults[lostAction].count == 0 {
			return
		}
	}
}

// start returns n new replicas, once the balancer sends them requests.
func (d *deploy) start(release string, n int) []replica {
	fleet := make([]replica, n)
	for i := range fleet {
		d.started++
		name := fmt.Sprint(release, "-", d.started)
		fleet[i] = replica{name: name, Process: spawn(d.t, config{
			Program: d.program, Name: name, Release: release, Database: d.database, Journal: d.file.Name(),
			Drain: d.drain, Hold: d.hold, Tasks: d.plan.tasks,
		}, d.env...)}
	}
	for i, r := range fleet {
		fleet[i].seat = d.balancer.seat(r.Addr("http"))
	}
	return fleet
}

// makeActive promotes a release, and waits until it has finished a run.
func (d *deploy) makeActive(release string) {
	from := time.Now()
	d.promote(d.t, d.database, release)
	d.promotions = append(d.promotions, promotion{release, from, time.Now()})
	storetest.Eventually(d.t, release+" has finished a run", func() bool {
		return slices.ContainsFunc(d.read(), func(e entry) bool {
			return e.Task != "" && e.Release == release && e.Began.After(from) && !e.Cancelled
		})
	})
}

// stopUnderLoad stops replicas together, each with a slow request open.
func (d *deploy) stopUnderLoad(fleet ...replica) {
	d.awaitLoad()
	var answers []func() int
	for _, r := range fleet {
		answers = append(answers, d.post("/slow", http.Header{"Seat": {r.seat}}))
		r.Await("holding")
	}
	signalled := time.Now()
	for _, r := range fleet {
		r.Signal(syscall.SIGTERM)
	}
	for i, r := range fleet {
		slow, exit := answers[i](), r.Wait()
		d.stops = append(d.stops, stop{r.name, true, slow, exit.Code, exit.At.Sub(signalled)})
	}
	d.awaitLoad() // which meets the closed ports, unless /ready has kept it away
	for _, r := range fleet {
		d.balancer.vacate(r.seat)
	}
}

// awaitLoad lets enough requests through for every replica to have had some.
func (d *deploy) awaitLoad() {
	if !d.traffic.Await(d.traffic.Result().Answered + 200) {
		d.t.Fatalf("the load reached its bounds before the deploy was done: %+v", d.traffic.Result())
	}
}

// startLoad starts the keep-alive clients, and one that asks for ten exports a second.
func (d *deploy) startLoad() (stop func()) {
	bound := d.limit + 5*time.Minute // for the last round
	c, cancel := context.WithTimeout(d.t.Context(), bound)
	var err error
	d.traffic, err = traffic.Start(c, traffic.Options{
		Request: load.Request{Method: http.MethodPost, URL: d.balancer.url + "/items", Body: `{"name":"tea","count":2}`},
		Clients: d.clients, Pause: d.pause, Requests: 100_000_000, For: bound,
	})
	must(d.t, err)
	d.exports = map[string]int{}
	var exporter sync.WaitGroup
	exporter.Go(func() {
		for sleep(c, 100*time.Millisecond) == nil {
			id := fmt.Sprint(len(d.exports))
			d.exports[id] = d.post("/exports/"+id, nil)()
		}
	})
	return func() {
		cancel()
		exporter.Wait()
		d.load = d.traffic.Wait()
	}
}

// post sends a request through the balancer. Its status is 0 without a whole answer.
func (d *deploy) post(path string, header http.Header) (status func() int) {
	client, err := load.NewClient(load.Request{Method: http.MethodPost, URL: d.balancer.url + path, Header: header, Timeout: patience})
	if err != nil {
		panic(err) // the URL is made here
	}
	sent := client.Send()
	return func() int {
		defer client.Close()
		if s := client.Receive(sent); s.Outcome == load.Answered {
			return s.Status
		}
		return 0
	}
}

// read adds the journal's new lines to the history, and returns them.
func (d *deploy) read() []entry {
	text, err := io.ReadAll(d.file)
	must(d.t, err)
	text = append(d.unread, text...)
	whole, known := bytes.LastIndexByte(text, '\n')+1, len(d.journal)
	for line := range bytes.Lines(text[:whole]) {
		var e entry
		must(d.t, json.Unmarshal(line, &e))
		d.journal = append(d.journal, e)
	}
	d.unread = text[whole:]
	return d.journal[known:]
}
