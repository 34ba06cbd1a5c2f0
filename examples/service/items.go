package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

// Items has the routes and a task.
type Items struct{ pool *Pool }

// NewItems is called by fx.
func NewItems(pool *Pool) *Items { return &Items{pool} }

// Create stores the request's body as an item.
func (i *Items) Create(w http.ResponseWriter, r *http.Request) {
	name, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1024))
	if err != nil {
		if r.Context().Err() == nil { // past the deadline, the runtime answers 504
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
		return
	}
	if err := i.pool.Insert(string(name)); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}

// CreateSlowly is Create after the time in ?for=, or two seconds.
func (i *Items) CreateSlowly(w http.ResponseWriter, r *http.Request) {
	wait := 2 * time.Second
	if text := r.URL.Query().Get("for"); text != "" {
		var err error
		if wait, err = time.ParseDuration(text); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	ctx.Logger(r.Context()).Info("slow request", zap.Duration("for", wait))
	select {
	case <-time.After(wait):
		i.Create(w, r)
	case <-r.Context().Done():
	}
}

// List answers with the latest items.
func (i *Items) List(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(i.pool.Latest())
}

// Sync takes a second, unless it is cancelled.
func (i *Items) Sync(c context.Context) error {
	select {
	case <-time.After(time.Second):
		ctx.Logger(c).Info("synced", zap.Int("items", len(i.pool.Latest())))
		return nil
	case <-c.Done():
		return context.Cause(c)
	}
}

// Outbox announces new items.
type Outbox struct{ pool *Pool }

// NewOutbox is called by fx.
func NewOutbox(pool *Pool) *Outbox { return &Outbox{pool} }

// Relay announces one batch. It is a Finish task, so a batch is never cut short.
func (o *Outbox) Relay(c context.Context) error {
	n, err := o.pool.TakeUnsent()
	if n > 0 {
		ctx.Logger(c).Info("relayed", zap.Int("items", n))
	}
	return err
}
