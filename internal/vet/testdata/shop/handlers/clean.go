package handlers

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

func Awaited(w http.ResponseWriter, r *http.Request) {
	var wg sync.WaitGroup
	wg.Add(1)
	go func() { defer wg.Done() }()
	wg.Wait()

	var g errgroup.Group
	g.Go(func() error { return send(r.Context()) })
	g.Wait()

	result := make(chan error, 1)
	go produce(result)
	<-result

	<-later()

	in, out := io.Pipe()
	go func() { out.Close() }()
	io.Copy(w, in)
}

func produce(result chan<- error) { result <- nil }

func later() <-chan error {
	result := make(chan error, 1)
	go func() { result <- nil }()
	return result
}

type Owner struct{ running sync.WaitGroup }

func (o *Owner) ServeHTTP(http.ResponseWriter, *http.Request) { o.running.Go(func() {}) }
func (o *Owner) Close()                                       { o.running.Wait() }

type sender struct{ done chan struct{} }

func (s *sender) loop() { defer close(s.done) }
func (s *sender) wait() { <-s.done }

func Sends(http.ResponseWriter, *http.Request) {
	s := &sender{make(chan struct{})}
	go s.loop()
	s.wait()
}

func Stream(w http.ResponseWriter, r *http.Request) {
	go func() {
		for {
			select {
			case <-time.After(time.Second):
				w.Write(nil)
			case <-r.Context().Done():
				return
			}
		}
	}()
	for range time.Tick(time.Second) {
		w.Write(nil)
	}
}

func Socket(w http.ResponseWriter, r *http.Request) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	go io.Copy(conn, conn)
}

var once sync.Once

func CleansUp(w http.ResponseWriter, r *http.Request) {
	once.Do(func() { send(context.Background()) })
	defer send(context.Background())
	c := r.Context()
	if c == nil {
		c = context.Background()
	}
	send(context.WithoutCancel(c))
	<-c.Done()
	send(context.Background())
}
