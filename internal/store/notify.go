package store

import (
	"context"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/internal/work"
)

const (
	everyTopic   = "*"       // wakes all that poll
	releaseTopic = "release" // wakes the renewal loop
	answerTopic  = "answer"  // a renewal has failed
)

const notifySQL = `{notify}`

// Notify returns the statement that wakes a topic's subscribers, on every
// replica of a service, once the writes beside it have been committed.
func Notify(service, topic string) Stmt { return SQL(notifySQL, service+"\n"+topic) }

// Subscribe returns a channel that is signalled by a Notify of the topic, after
// each renewal, and when a lease is taken or another is Gone. Signals coalesce.
func (r *Replica) Subscribe(topic string) <-chan struct{} {
	wake := make(chan struct{}, 1)
	r.topics.subscribe(topic, true, func() { work.Signal(wake) })
	return wake
}

func (r *Replica) listen(c context.Context) {
	for {
		err := r.DB.Listen(c, func(payload string) {
			if payload == "" { // something may have been missed
				r.Refresh()
			} else if topic, ok := strings.CutPrefix(payload, r.Service+"\n"); ok {
				r.topics.wake(topic)
			}
		})
		switch {
		case c.Err() != nil:
			return
		case err == nil:
			r.Log.Info("the store is behind a pooler, so changes are noticed by polling, within a second")
			return
		}
		r.Log.Debug("not listening to the store", zap.Error(err))
		work.Sleep(c, time.Second, nil)
	}
}

type topics struct {
	mu  sync.Mutex
	all []subscriber
}

type subscriber struct {
	topic string
	polls bool
	wake  func() // must not block
}

func (t *topics) subscribe(topic string, polls bool, wake func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = append(t.all, subscriber{topic, polls, wake})
}

func (t *topics) wake(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.all {
		if s.topic == topic || s.polls && topic == everyTopic {
			s.wake()
		}
	}
}
