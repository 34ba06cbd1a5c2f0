//go:build unix

package rolling

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/postgres"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/telemetry"
	"github.com/lastcall/lastcall/runtime/worker"
	"github.com/lastcall/lastcall/shutdown"
)

// vitals is what a soaked service holds, and what it has done so far.
type vitals struct {
	Heap, Goroutines, Files int
	Done                    map[string]int // by each of soakedWork
}

var soakedWork = []string{"requests", "streams", "jobs", "messages", "claims", "tasks", "actions"}

// soaked is a service that uses every feature. It keeps nothing itself, apart from /leak.
type soaked struct {
	scheduler *periodic.Scheduler
	jobs      *worker.Pool[int]
	actions   *action.Kind[int, int]
	names     atomic.Int64

	mu     sync.Mutex
	done   map[string]int
	leaked [][]byte
	files  []*os.File
}

func soakedMain(cfg config) {
	const deadline = 20 * time.Second
	runtime.Main(
		postgres.Store(cfg.Database), release.FromStore(), admin.Module, telemetry.Module,
		fx.Provide(func(s *periodic.Scheduler, jobs *worker.Pool[int], actions *action.Kind[int, int]) *soaked {
			return &soaked{scheduler: s, jobs: jobs, actions: actions, done: map[string]int{}}
		}),
		runtime.Route("POST /items", deadline, (*soaked).create),
		runtime.Route("POST /tasks", deadline, (*soaked).addTask),
		runtime.Route("POST /actions", deadline, (*soaked).accept),
		runtime.Route("GET /stream", ctx.Stream, (*soaked).stream),
		runtime.RouteFunc("GET /late", 10*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		runtime.Route("POST /leak", deadline, (*soaked).leak),
		runtime.Route("POST /vitals", deadline, (*soaked).vitals),
		worker.Jobs("jobs", 4, 64, func(s *soaked, _ context.Context, _ int) error { return s.did("jobs") }),
		worker.Consume("messages", 4,
			func(_ *soaked, c context.Context, limit int) ([]int, error) {
				return make([]int, limit), sleep(c, 50*time.Millisecond)
			},
			func(s *soaked, _ context.Context, _ int) error { return s.did("messages") }),
		periodic.Task("every", periodic.Every(100*time.Millisecond), (*soaked).claim, periodic.Timeout(time.Second)),
		periodic.Task("delay", periodic.Delay(100*time.Millisecond), (*soaked).claim, periodic.Finish()),
		periodic.Task("cron", periodic.Cron("* * * * * *"), (*soaked).claim, periodic.Retry(2, time.Millisecond)),
		action.Register("double", (*soaked).double, action.Retry(3, 10*time.Millisecond), action.Retention(time.Minute)),
	)
}

func (s *soaked) did(what string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done[what]++
	return nil
}

// mostly is did, but fails now and then.
func (s *soaked) mostly(what string) error {
	if rand.N(20) == 0 {
		return errors.New("bad luck")
	}
	return s.did(what)
}

func answer(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func (s *soaked) create(w http.ResponseWriter, r *http.Request) {
	n, err := io.Copy(io.Discard, r.Body)
	answer(w, errors.Join(err, s.jobs.SubmitWait(r.Context(), int(n)), s.did("requests")))
}

// addTask adds one under a new name, which removes itself in its first run.
func (s *soaked) addTask(w http.ResponseWriter, _ *http.Request) {
	n := s.names.Add(1)
	name, where := fmt.Sprint("passing-", n), periodic.AtMostOnce()
	if n%2 == 0 {
		where = periodic.EveryReplica()
	}
	answer(w, s.scheduler.Add(name, periodic.Every(200*time.Millisecond), func(context.Context) error {
		return errors.Join(s.scheduler.Remove(name), s.mostly("tasks"))
	}, where))
}

func (s *soaked) claim(context.Context) error { return s.mostly("claims") }

func (s *soaked) accept(w http.ResponseWriter, r *http.Request) {
	s.actions.Accept(w, r, "/actions", 21, action.Key(fmt.Sprint(s.names.Add(1))))
}

func (s *soaked) double(c context.Context, n int) (int, error) {
	return 2 * n, errors.Join(action.Save(c, action.Progress{Done: 1}, n), s.mostly("actions"))
}

// stream goes on until its client leaves.
func (s *soaked) stream(w http.ResponseWriter, r *http.Request) {
	for sleep(r.Context(), 20*time.Millisecond) == nil {
		fmt.Fprint(w, "data: tick\n\n")
		_ = http.NewResponseController(w).Flush()
	}
	_ = s.did("streams")
}

// leak is the negative control: it keeps memory, a goroutine and a file.
func (s *soaked) leak(w http.ResponseWriter, _ *http.Request) {
	file, err := os.Open(os.DevNull)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaked, s.files = append(s.leaked, make([]byte, 64<<10)), append(s.files, file)
	shutdown.GoExempt(func() { select {} })
	answer(w, err)
}

// vitals logs them under the request's name.
func (s *soaked) vitals(w http.ResponseWriter, r *http.Request) {
	goruntime.GC()
	goruntime.GC() // a sync.Pool takes two
	var memory goruntime.MemStats
	goruntime.ReadMemStats(&memory)
	files, err := os.ReadDir("/dev/fd")
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx.Logger(r.Context()).Info("vitals", zap.String("name", r.URL.RawQuery),
		zap.Any("vitals", vitals{int(memory.HeapAlloc), goruntime.NumGoroutine(), len(files), s.done}))
	answer(w, err)
}
