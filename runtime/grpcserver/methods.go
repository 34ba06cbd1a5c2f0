package grpcserver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/respond"
	"github.com/lastcall/lastcall/internal/routes"
	"github.com/lastcall/lastcall/internal/wiring"
	"github.com/lastcall/lastcall/internal/work"
)

// standardDeadlines are for the methods that come with gRPC.
var standardDeadlines = map[string]time.Duration{
	"/grpc.health.v1.Health/Watch":                                   ctx.Stream,
	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      ctx.Stream,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": ctx.Stream,
}

// unknownMethod is the one route of all calls to a grpc.UnknownServiceHandler,
// whose names are the clients' to choose.
const unknownMethod = "/unknown/method"

type method struct {
	work     work.Work
	deadline time.Duration
	counts   *routes.Route
}

func (c Config) check() (err error) {
	if c.Addr == "" && c.Listener == nil {
		err = errors.New("set Addr")
	}
	if c.Deadline <= 0 {
		err = errors.Join(err, errors.New("set a positive Deadline, and give ctx.Stream to single methods in Deadlines"))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Deadlines)) {
		if bad := respond.CheckDeadline(c.Deadlines[name]); bad != nil {
			err = errors.Join(err, fmt.Errorf("method %q: %w", name, bad))
		}
	}
	return err
}

// listMethods makes a route of each registered method, and refuses a deadline for any other.
func (s *server) listMethods(deadlines map[string]time.Duration) (err error) {
	var names []string
	for service, info := range s.grpc.GetServiceInfo() {
		for _, m := range info.Methods {
			names = append(names, "/"+service+"/"+m.Name)
		}
	}
	slices.Sort(names)

	s.methods = map[string]method{}
	for _, name := range names {
		s.methods[name] = s.newMethod(name, cmp.Or(deadlines[name], standardDeadlines[name], s.deadline))
		s.methods[name].counts.WarnIfLonger(wiring.Of(s.sd).Budget(), s.sd.Log())
	}
	for _, name := range slices.Sorted(maps.Keys(deadlines)) {
		if _, known := s.methods[name]; !known {
			err = errors.Join(err, fmt.Errorf("the server has no method %q: register its service, and name it as /package.Service/Method", name))
		}
	}
	return err
}

func (s *server) newMethod(name string, deadline time.Duration) method {
	m := method{work.Work{Kind: work.Request, Name: name}, deadline, s.routes.Add(name)}
	if deadline == ctx.Stream {
		m.work.Kind = work.Stream
	}
	m.counts.SetDeadline(deadline)
	return m
}

func (s *server) method(name string) method {
	if m, known := s.methods[name]; known {
		return m
	}
	return s.newMethod(unknownMethod, s.deadline)
}
