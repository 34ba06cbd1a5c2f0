// Package scope is the values that lastcall adds to a context. Package ctx reads them.
package scope

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
)

// Key is a key of a context's values.
type Key uint8

// The keys, and what each gives.
const (
	LoggerKey  Key = iota + 1 // a *zap.Logger
	RequestKey                // a *Request
	RunKey                    // a *ctx.Run
	KindKey                   // the kind of work, as a noun such as "task"
)

// Logger is built on first use, since most requests and runs never log.
type Logger struct {
	Base  *zap.Logger
	built atomic.Pointer[zap.Logger]
}

// With returns Base with the fields, which it asks for once.
func (l *Logger) With(fields func() []zap.Field) *zap.Logger {
	if l.built.Load() == nil {
		l.built.CompareAndSwap(nil, l.Base.With(fields()...))
	}
	return l.built.Load()
}

// Request is the context of a request.
type Request struct {
	context.Context
	Route  string
	given  string
	random uint64
	log    Logger
}

// NewRequest returns a context with a route, a request id and a logger that has
// both. ids are those that the client gave.
func NewRequest(parent context.Context, log *zap.Logger, route string, ids []string) *Request {
	s := &Request{Context: parent, log: Logger{Base: log}, Route: route, random: rand.Uint64()}
	if len(ids) > 0 {
		s.given = ids[0]
	}
	return s
}

// Value implements context.Context.
func (s *Request) Value(k any) any {
	switch key, _ := k.(Key); key {
	case RequestKey:
		return s
	case LoggerKey:
		return s.log.With(s.Fields)
	case KindKey:
		return "request"
	}
	return s.Context.Value(k)
}

// Fields identify the request in the log.
func (s *Request) Fields() []zap.Field {
	return []zap.Field{zap.String("route", s.Route), zap.String("request_id", s.ID())}
}

// ID returns the id that the client gave if it is fit for a log, and otherwise a random one.
func (s *Request) ID() string {
	invisible := func(r rune) bool { return r <= ' ' || r > '~' }
	if s.given == "" || len(s.given) > 128 || strings.ContainsFunc(s.given, invisible) {
		return fmt.Sprintf("%016x", s.random)
	}
	return s.given
}
