package traffic

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/load"
)

func serve(t testing.TB, h http.HandlerFunc) *httptest.Server {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

func start(t testing.TB, o Options) *Load {
	t.Helper()
	l, err := Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestEveryRequestIsAccountedForAndNoneIsRetried(t *testing.T) {
	var seen atomic.Int64
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch seen.Add(1) % 5 {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.Header().Set("Content-Length", "10") // and no body follows
		case 3:
			w.Header().Set("Connection", "close")
			w.WriteHeader(http.StatusServiceUnavailable)
		case 4:
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusCreated)
		}
	})
	observed := 0
	r := start(t, Options{Request: load.Request{URL: s.URL}, Requests: 500, Observe: func(load.Sample) { observed++ }}).Wait()
	if seen.Load() != 500 || observed != 500 || r.Answered != 300 || r.Lost != 200 || r.FirstLoss == nil ||
		!maps.Equal(r.Statuses, map[int]int{200: 100, 201: 100, 503: 100}) {
		t.Errorf("the server saw %d, the observer %d: %+v", seen.Load(), observed, r)
	}
}

func TestConnectionsAreKept(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method+r.Host+r.Header.Get("X")+string(body) != "POSTshop1{}" {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	request := load.Request{Method: "POST", URL: s.URL, Header: http.Header{"Host": {"shop"}, "X": {"1"}}, Body: "{}"}
	l := start(t, Options{Request: request, Clients: 2, Pause: time.Millisecond})
	if !l.Await(50) {
		t.Error("the load ended early")
	}
	if r := l.Stop(); r.Connections > 2 || r.Lost > 0 || r.Statuses[200] != r.Answered || r.Answered < 50 {
		t.Errorf("%+v", r)
	}
}

func TestAClosedConnectionLosesARequestAndARefusedDialDoesNot(t *testing.T) {
	s := serve(t, func(http.ResponseWriter, *http.Request) {})
	client, err := load.NewClient(load.Request{URL: s.URL})
	if err != nil {
		t.Fatal(err)
	}
	first := client.Do()
	s.Close()
	if second, third := client.Do(), client.Do(); !first.OK() || second.Outcome != load.Lost || third.Outcome != load.Refused {
		t.Errorf("%+v\n%+v\n%+v", first, second, third)
	}
	l := start(t, Options{Request: load.Request{URL: s.URL}, Clients: 3, UntilRefused: true})
	if answered, r := l.Await(1), l.Wait(); answered || r.Refused != 3 || r.Lost+r.Connections != 0 {
		t.Errorf("%+v", r)
	}
}

func TestTimeBoundsTheLoadAndEachRequest(t *testing.T) {
	s := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	r := start(t, Options{Request: load.Request{URL: s.URL, Timeout: 10 * time.Millisecond}, For: 500 * time.Millisecond}).Wait()
	if r.Answered != 0 || r.Lost+r.Unreachable == 0 {
		t.Errorf("%+v", r)
	}
}

func BenchmarkRequest(b *testing.B) {
	s := serve(b, func(http.ResponseWriter, *http.Request) {})
	b.ReportAllocs()
	if r := start(b, Options{Request: load.Request{Method: "POST", URL: s.URL, Body: "{}"}, Requests: b.N}).Wait(); r.Answered != b.N {
		b.Fatalf("%+v", r)
	}
}
