package ctx

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// ID tells one run from another in the log.
type ID uint64

// NewID returns a random ID.
func NewID() ID { return ID(rand.Uint64()) }

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Run is the details of one run of a task or other background work.
type Run struct {
	Kind    string    // the log key for Name; "task" when empty
	Name    string    // as registered
	ID      ID        // the same for every attempt
	Slot    time.Time // when the run was due
	Attempt int       // from 1
	Token   int64     // the fencing token: higher with each claim, and 0 without one
}

// RunOf returns the run that c belongs to, if any.
func RunOf(c Ctx) (Run, bool) {
	if s, ok := c.Value(runKey).(*runScope); ok {
		return s.run, true
	}
	return Run{}, false
}

// WithRun returns the context of a run, as the scheduler makes it.
func WithRun(parent Ctx, log *zap.Logger, run Run) Ctx {
	return &runScope{Ctx: parent, log: logger{base: log}, run: run}
}

// Route returns the pattern that c's route was registered with, or "".
func Route(c Ctx) string {
	if s, ok := c.Value(requestKey).(*requestScope); ok {
		return s.route
	}
	return ""
}

// RequestID returns the id of c's request, or "". It is the X-Request-Id header
// where that is up to 128 visible ASCII characters, and otherwise random.
func RequestID(c Ctx) string {
	if s, ok := c.Value(requestKey).(*requestScope); ok {
		return s.id()
	}
	return ""
}

// WithRequest returns r's context with a route and request id, as the runtime makes it.
func WithRequest(r *http.Request, log *zap.Logger, route string) Ctx {
	s := &requestScope{Ctx: r.Context(), log: logger{base: log}, route: route, random: NewID()}
	if ids := r.Header["X-Request-Id"]; len(ids) > 0 {
		s.given = ids[0]
	}
	return s
}

// logger is built on first use, since most requests and runs never log.
type logger struct {
	base  *zap.Logger
	built atomic.Pointer[zap.Logger]
}

func (l *logger) get(fields func() []zap.Field) *zap.Logger {
	if l.built.Load() == nil {
		l.built.CompareAndSwap(nil, l.base.With(fields()...))
	}
	return l.built.Load()
}

// A scope only adds values to a context.
type runScope struct {
	Ctx
	run Run
	log logger
}

func (s *runScope) Value(k any) any {
	switch k {
	case runKey:
		return s
	case loggerKey:
		return s.log.get(s.run.Fields)
	}
	return s.Ctx.Value(k)
}

// Fields are what identifies the run in the log.
func (r Run) Fields() []zap.Field {
	return []zap.Field{zap.String(cmp.Or(r.Kind, "task"), r.Name), zap.Stringer("run", r.ID)}
}

type requestScope struct {
	Ctx
	route, given string
	random       ID
	log          logger
}

func (s *requestScope) Value(k any) any {
	switch k {
	case requestKey:
		return s
	case loggerKey:
		return s.log.get(func() []zap.Field {
			return []zap.Field{zap.String("route", s.route), zap.String("request_id", s.id())}
		})
	}
	return s.Ctx.Value(k)
}

func (s *requestScope) id() string {
	invisible := func(r rune) bool { return r <= ' ' || r > '~' }
	if s.given == "" || len(s.given) > 128 || strings.ContainsFunc(s.given, invisible) {
		return s.random.String()
	}
	return s.given
}
