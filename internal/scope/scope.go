// Package scope is the values that lastcall adds to a context. Package ctx reads them.
package scope

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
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

// Value returns c's value for a key. By default gin's context hides the values of
// its request, so they are looked for there too.
func Value(c context.Context, k Key) any {
	if v := c.Value(k); v != nil {
		return v
	}
	const ginContext = "_gin-gonic/gin/contextkey" // gin.ContextKey
	if gin := reflect.Indirect(reflect.ValueOf(c.Value(ginContext))); gin.Kind() == reflect.Struct {
		if r, _ := reflect.TypeAssert[*http.Request](gin.FieldByName("Request")); r != nil {
			return r.Context().Value(k)
		}
	}
	return nil
}

// Logger is built on first use, since most requests and runs never log.
type Logger struct {
	Base  *zap.Logger
	built atomic.Pointer[zap.Logger]
}

// With returns Base with the fields, which it keeps.
func (l *Logger) With(fields func() []zap.Field) *zap.Logger {
	log := l.built.Load()
	if log == nil {
		log = l.Base.With(fields()...)
		l.built.Store(log)
	}
	return log
}

// Request is the context of a request.
type Request struct {
	context.Context
	route   string
	renamed atomic.Pointer[string]
	given   string
	random  uint64
	log     Logger
}

// NewRequest returns a context with a route, a request id and a logger that has
// both. ids are those that the client gave.
func NewRequest(parent context.Context, log *zap.Logger, route string, ids []string) *Request {
	return new(Request).Init(parent, log, route, ids)
}

// Init is NewRequest for a zero Request that is part of something larger.
func (s *Request) Init(parent context.Context, log *zap.Logger, route string, ids []string) *Request {
	s.Context, s.log.Base, s.route, s.random = parent, log, route, rand.Uint64()
	if outer, ok := parent.Value(RequestKey).(*Request); ok { // middleware has seen its id
		s.random = outer.random
	}
	if len(ids) > 0 {
		s.given = ids[0]
	}
	return s
}

// Route returns the route's name, or "".
func (s *Request) Route() string {
	if name := s.renamed.Load(); name != nil {
		return *name
	}
	return s.route
}

// Rename gives the route another name, also in the loggers handed out from now on.
func (s *Request) Rename(route *string) {
	s.renamed.Store(route)
	s.log.built.Store(nil)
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
	fields := []zap.Field{zap.String("route", s.Route()), zap.String("request_id", s.ID())}
	if s.Route() == "" {
		return fields[1:]
	}
	return fields
}

// ID returns the id that the client gave if it is fit for a log, and otherwise a random one.
func (s *Request) ID() string {
	invisible := func(r rune) bool { return r <= ' ' || r > '~' }
	if s.given == "" || len(s.given) > 128 || strings.ContainsFunc(s.given, invisible) {
		return fmt.Sprintf("%016x", s.random)
	}
	return s.given
}
