package runtime

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
	"github.com/lastcall/lastcall/shutdown"
)

const (
	checkInterval = time.Second
	checkTimeout  = 2 * time.Second
)

// ReadyCheck adds a method of T, which fx injects, to /ready. See [Probes.Check].
func ReadyCheck[T any](name string, method func(T, context.Context) error) fx.Option {
	return fx.Invoke(func(p *Probes, receiver T) error {
		if method == nil {
			return p.Check(name, nil)
		}
		return p.Check(name, func(c context.Context) error { return method(receiver, c) })
	})
}

// Probes answers /live, which reports only that the process is serving, and /ready.
type Probes struct {
	sd *shutdown.Coordinator

	mu      sync.Mutex
	failing map[string]bool // by the name of every check
}

func newProbes(sd *shutdown.Coordinator) *Probes {
	return &Probes{sd: sd, failing: map[string]bool{}}
}

// Check makes /ready depend on check. It runs in the background, a second after
// it last ended, with two seconds to answer, so the probe never waits for it.
// /ready is 503 until it has passed, and names it, without the error, while it fails.
func (p *Probes) Check(name string, check func(context.Context) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, taken := p.failing[name]; taken || strings.TrimSpace(name) == "" || check == nil {
		return fmt.Errorf("ready check %q: the name is empty or taken, or the function is nil", name)
	}
	p.failing[name] = true
	w := work.Work{Kind: work.Check, Name: name}
	return wiring.Of(p.sd).Engine.Go(w.Context(context.Background(), p.sd.Log().With(w.Field())), w, func(run *work.Run) {
		for first := true; first || work.Sleep(run.Context(), checkInterval, nil); first = false {
			p.checkOnce(run, check, first)
		}
	})
}

func (p *Probes) checkOnce(run *work.Run, check func(context.Context) error, first bool) {
	c, name := run.Context(), run.Work().Name
	var once sync.Once // the answer or the timeout, whichever is first
	record := func(err error) {
		once.Do(func() {
			p.mu.Lock()
			failed := p.failing[name] && !first
			p.failing[name] = err != nil
			p.mu.Unlock()
			switch {
			case c.Err() != nil:
			case err != nil && !failed:
				ctx.Logger(c).Warn("ready check fails", work.ErrorFields(err)...)
			case err == nil && failed:
				ctx.Logger(c).Info("ready check passes")
			}
		})
	}
	// The check may ignore its context.
	defer time.AfterFunc(checkTimeout, func() { record(fmt.Errorf("no answer within %v", checkTimeout)) }).Stop()
	record(run.Await(work.Plan{Timeout: checkTimeout}, check).Err)
}

// ServeHTTP answers a path that ends in /live as that probe, and any other as /ready.
func (p *Probes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, text := http.StatusOK, "ok"
	if !strings.HasSuffix(r.URL.Path, "/live") {
		if why := p.unready(); why != "" {
			status, text = http.StatusServiceUnavailable, why
		}
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, text)
}

func (p *Probes) unready() string {
	switch p.sd.Stage() {
	case shutdown.Starting:
		return "starting"
	case shutdown.Ready:
	default:
		return "shutting down"
	}
	var lines []string
	p.mu.Lock()
	for name, failing := range p.failing {
		if failing {
			lines = append(lines, "failing: "+name)
		}
	}
	p.mu.Unlock()
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// before puts the probes ahead of next, out of reach of the author's middleware.
func (p *Probes) before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if (r.URL.Path == "/ready" || r.URL.Path == "/live") && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			p.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}
