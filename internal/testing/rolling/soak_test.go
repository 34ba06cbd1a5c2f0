//go:build unix

package rolling

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/load"
	"github.com/lastcall/lastcall/internal/testing/pgtest"
	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var soakFor = flag.Duration("soak", 0, "run the soak for this long, such as 10m")

const samples = 20

// gauges are what may not grow, beyond a slack for the work in flight.
var gauges = []struct {
	name  string
	slack int
	of    func(vitals) int
}{
	{"live heap", 128 << 10, func(v vitals) int { return v.Heap }},
	{"goroutines", 8, func(v vitals) int { return v.Goroutines }},
	{"open files", 8, func(v vitals) int { return v.Files }},
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("give -soak=10m to run it")
	}
	s := startSoak(t)
	var series []vitals
	for began := time.Now(); len(series) < samples; {
		time.Sleep(time.Until(began.Add(*soakFor / samples * time.Duration(len(series)+1))))
		v := s.sample()
		t.Logf("%6v  heap %5d KiB  goroutines %3d  files %3d  %v", time.Since(began).Round(time.Second), v.Heap>>10, v.Goroutines, v.Files, v.Done)
		series = append(series, v)
	}
	s.end()
	for _, grown := range growth(t, series) {
		t.Errorf("growth in %s", grown)
	}
	for _, work := range soakedWork {
		if series[samples-1].Done[work] == series[samples*3/4].Done[work] {
			t.Errorf("no %s were done in the last quarter", work)
		}
	}
}

func TestSoakFindsALeak(t *testing.T) {
	t.Parallel()
	s := startSoak(t)
	storetest.Eventually(t, "work of every kind is done", func() bool {
		time.Sleep(100 * time.Millisecond) // a sample holds the visitors up
		return len(s.sample().Done) == len(soakedWork)
	})
	var series []vitals
	for range 4 {
		for range 40 {
			must(t, ask(s.URL("/leak"), http.MethodPost, http.StatusCreated))
		}
		series = append(series, s.sample())
	}
	s.end()
	if grown := growth(t, series); len(grown) != len(gauges) {
		t.Errorf("found growth only in %q", grown)
	}
}

// growth compares the last quarter of a series with the second, since the first
// is the warm-up. It takes the least of each, which work in flight affects least.
func growth(t *testing.T, series []vitals) (grown []string) {
	for _, g := range gauges {
		var values []int
		for _, v := range series {
			values = append(values, g.of(v))
		}
		quarter := len(values) / 4
		early, late := slices.Min(values[quarter:2*quarter]), slices.Min(values[3*quarter:])
		t.Logf("%s: from %d to %d, with a slack of %d", g.name, early, late, g.slack)
		if late > early+g.slack {
			grown = append(grown, g.name)
		}
	}
	return grown
}

// soak is a soaked service, and the visitors that keep it busy.
type soak struct {
	*runtimetest.Process
	t        *testing.T
	cancel   context.CancelFunc
	visitors sync.WaitGroup
	visiting sync.RWMutex // a sample waits out the visits: one scrape can hold a megabyte
	sampled  int
}

func startSoak(t *testing.T) *soak {
	database := pgtest.Start(t).Database(t)
	s := &soak{t: t, Process: spawn(t, config{Program: "soaked", Release: "blue", Database: database}).Ready()}
	lastcallPromote(t, database, "blue")
	url, admin := s.URL(""), "http://"+s.Addr("admin")

	var c context.Context
	c, s.cancel = context.WithTimeout(t.Context(), *soakFor+5*patience)
	t.Cleanup(s.visitors.Wait)
	every := func(pause time.Duration, visit func() error) {
		s.visitors.Go(func() {
			for sleep(c, pause) == nil {
				s.visiting.RLock()
				err := visit()
				s.visiting.RUnlock()
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	const ms = time.Millisecond
	for range 4 {
		client, err := load.NewClient(load.Request{Method: http.MethodPost, URL: url + "/items", Body: "tea"})
		must(t, err)
		t.Cleanup(func() { s.visitors.Wait(); client.Close() })
		every(10*ms, func() error { return expect("/items, kept alive", client.Do(), http.StatusCreated) })
	}
	for _, v := range []struct {
		pause       time.Duration
		method, url string
		status      int
	}{
		{20 * ms, http.MethodPost, url + "/items", http.StatusCreated},
		{100 * ms, http.MethodPost, url + "/tasks", http.StatusCreated},
		{50 * ms, http.MethodPost, url + "/actions", http.StatusAccepted},
		{100 * ms, http.MethodGet, url + "/late", http.StatusGatewayTimeout},
		{100 * ms, http.MethodGet, url + "/nowhere", http.StatusNotFound},
		{250 * ms, http.MethodGet, url + "/ready", http.StatusOK},
		{time.Second, http.MethodGet, admin + "/", http.StatusOK},
		{500 * ms, http.MethodGet, admin + "/status", http.StatusOK},
		{500 * ms, http.MethodGet, admin + "/metrics", http.StatusOK},
	} {
		every(v.pause, func() error { return ask(v.url, v.method, v.status) })
	}
	every(20*ms, func() error { return leaveStream(url + "/stream") })
	return s
}

func (s *soak) sample() (v vitals) {
	s.visiting.Lock()
	defer s.visiting.Unlock()
	s.sampled++
	name := fmt.Sprint(s.sampled)
	must(s.t, ask(s.URL("/vitals?"+name), http.MethodPost, http.StatusCreated))
	must(s.t, json.Unmarshal([]byte(s.Await("vitals", "name", name).Fields["vitals"]), &v))
	return v
}

func (s *soak) end() {
	s.cancel()
	s.visitors.Wait()
	s.Signal(syscall.SIGTERM)
	if exit := s.Wait(); exit.Code != 0 {
		s.t.Errorf("the service ended with %+v", exit)
	}
}

// ask makes a request on a connection of its own.
func ask(url, method string, status int) error {
	client, err := load.NewClient(load.Request{Method: method, URL: url})
	if err != nil {
		return err
	}
	defer client.Close()
	return expect(url, client.Do(), status)
}

func expect(what string, s load.Sample, status int) error {
	if s.Outcome != load.Answered || s.Status != status {
		return fmt.Errorf("%s: got %+v, want %d", what, s, status)
	}
	return nil
}

// leaveStream reads a few events and hangs up.
func leaveStream(url string) error {
	answer, err := (&http.Client{Timeout: patience}).Get(url)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	_, err = io.CopyN(io.Discard, answer.Body, 30)
	return err
}
