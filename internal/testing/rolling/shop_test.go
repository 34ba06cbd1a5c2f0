//go:build unix

package rolling

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/fx"
)

// config is what a replica is told, in $REPLICA.
type config struct {
	Program           string // a key of programs
	Name, Release     string
	Database, Journal string
	Drain             time.Duration
	Hold              time.Duration // a slow request is answered this long after the drain wait
	Tasks             []task
}

// task has a slot at each multiple of Period.
type task struct {
	Name         string
	Period, Work time.Duration
}

// export is an action's input. It is ready at a fixed time, so one that is
// resumed does not start over.
type export struct {
	ID    string
	Ready time.Time
}

// shop is the application, which is the same on lastcall and in the usual
// service. It writes all that it does to the journal.
type shop struct {
	config
	journal *os.File
	served  atomic.Int64
}

func newShop(cfg config, hooks fx.Lifecycle) (*shop, error) {
	journal, err := os.OpenFile(cfg.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	s := &shop{config: cfg, journal: journal}
	hooks.Append(fx.StopHook(func() error {
		s.note(entry{Served: int(s.served.Load())})
		return journal.Close()
	}))
	return s, nil
}

// note makes one write, so that the lines of replicas do not mix.
func (s *shop) note(e entry) {
	e.Replica, e.Release, e.Ended = s.Name, s.Release, time.Now()
	if err := json.NewEncoder(s.journal).Encode(e); err != nil {
		log.Fatal(err)
	}
}

func (s *shop) create(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.served.Add(1)
	w.WriteHeader(http.StatusCreated)
}

// slow counts from the signal, so that it outlasts the listener however late that comes.
func (s *shop) slow(w http.ResponseWriter, r *http.Request) {
	signalled, stop := signal.NotifyContext(r.Context(), syscall.SIGTERM)
	defer stop()
	fmt.Println("holding")
	<-signalled.Done()
	if sleep(r.Context(), s.Drain+s.Hold) == nil {
		w.WriteHeader(http.StatusCreated)
	}
}

// order reads a request for an export, which will outlast a slow request.
func (s *shop) order(r *http.Request) export {
	return export{r.PathValue("id"), time.Now().Add(s.Drain + s.Hold + time.Second)}
}

func (s *shop) export(c context.Context, in export) (struct{}, error) {
	return struct{}{}, s.work(c, entry{Action: in.ID}, time.Until(in.Ready))
}

// run counts its work from the slot, so that a second run ends before the next one.
func (s *shop) run(c context.Context, t task, slot time.Time) error {
	return s.work(c, entry{Task: t.Name, Slot: slot}, max(time.Until(slot.Add(t.Work)), 300*time.Millisecond))
}

func (s *shop) work(c context.Context, e entry, d time.Duration) error {
	e.Began = time.Now()
	err := sleep(c, d)
	e.Cancelled = err != nil
	s.note(e)
	return err
}

func sleep(c context.Context, d time.Duration) error {
	select {
	case <-c.Done():
		return c.Err()
	case <-time.After(d):
		return nil
	}
}
