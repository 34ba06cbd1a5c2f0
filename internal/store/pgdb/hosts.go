package pgdb

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lastcall/lastcall/internal/store"
)

// headStart is how long a host has to answer before the next is tried beside it.
const headStart = 250 * time.Millisecond

// chooseHost narrows a configuration of several hosts to the first that answers
// and takes writes. pgx would try them in turn, and one that is silent would
// use up the whole lease.
func chooseHost(c context.Context, config *pgconn.Config) error {
	hosts := byHost(config)
	if len(hosts) == 1 {
		return nil
	}
	type answer struct {
		host *pgconn.Config
		err  error
	}
	answers := make(chan answer, len(hosts))
	var trying sync.WaitGroup
	defer trying.Wait()
	c, cancel := context.WithCancel(c)
	defer cancel()

	var failures []error
	for tried := 0; len(failures) < len(hosts); {
		var next <-chan time.Time
		if tried < len(hosts) {
			host := hosts[tried]
			tried, next = tried+1, time.After(headStart)
			trying.Go(func() {
				conn, err := pgconn.ConnectConfig(c, host)
				if err == nil {
					_ = conn.Close(c)
				}
				answers <- answer{host, err}
			})
		}
		select {
		case <-next:
		case a := <-answers:
			if a.err == nil {
				*config = *a.host
			}
			if a.err == nil || store.IsBadSetup(classify(a.err)) {
				return a.err
			}
			failures = append(failures, a.err)
		}
	}
	return errors.Join(failures...)
}

// byHost returns a configuration for each host. Its fallbacks are the other
// ways of reaching that host, such as without TLS.
func byHost(config *pgconn.Config) (hosts []*pgconn.Config) {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	for _, way := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		if i := slices.IndexFunc(hosts, func(h *pgconn.Config) bool { return h.Host == way.Host && h.Port == way.Port }); i >= 0 {
			hosts[i].Fallbacks = append(hosts[i].Fallbacks, way)
			continue
		}
		host := config.Copy()
		host.Host, host.Port, host.TLSConfig, host.Fallbacks = way.Host, way.Port, way.TLSConfig, nil
		if host.ValidateConnect == nil {
			host.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		}
		hosts = append(hosts, host)
	}
	return hosts
}
