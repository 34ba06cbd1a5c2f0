package shutdown

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	maxWait = 20 * time.Millisecond // the longest that a line waits for the output
	backlog = 100_000               // lines kept while the output is stuck
)

// relay writes log lines on a goroutine of its own. A caller waits for its line,
// which keeps the log in order, unless the output is falling behind.
type relay struct {
	mu              sync.Mutex
	queue           []line
	writing, behind bool
	closed          bool
	dropped         int
}

type line struct {
	write   func()
	written chan struct{}
}

func (r *relay) wrap(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(c zapcore.Core) zapcore.Core { return relayCore{c, r} }))
}

// send queues write, and returns a channel that is closed when it has run, or
// nil if it never will.
func (r *relay) send(write func()) (written chan struct{}, behind bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, true
	}
	if len(r.queue) >= backlog {
		// The oldest goes, since the report comes last.
		close(r.queue[0].written)
		r.queue = r.queue[1:]
		r.dropped++
	}
	written = make(chan struct{})
	r.queue = append(r.queue, line{write, written})
	if !r.writing {
		r.writing = true
		go r.writeAll()
	}
	return written, r.behind
}

func (r *relay) writeAll() {
	for {
		r.mu.Lock()
		if len(r.queue) == 0 {
			r.queue, r.writing, r.behind = nil, false, false
			r.mu.Unlock()
			return
		}
		next := r.queue[0]
		r.queue[0], r.queue = line{}, r.queue[1:]
		r.mu.Unlock()
		next.write()
		close(next.written)
	}
}

// takeDropped returns a field that counts the lines dropped since the last call, if any were.
func (r *relay) takeDropped() (fields []zap.Field) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dropped > 0 {
		fields, r.dropped = []zap.Field{zap.Int("lines_dropped", r.dropped)}, 0
	}
	return fields
}

// close drops all later lines, so that the report stays the last.
func (r *relay) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, l := range r.queue {
		close(l.written)
	}
	r.queue = nil
}

type relayCore struct {
	zapcore.Core
	relay *relay
}

func (c relayCore) With(fields []zap.Field) zapcore.Core {
	return relayCore{c.Core.With(fields), c.relay}
}

func (c relayCore) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(e.Level) {
		return checked.AddCore(e, c)
	}
	return checked
}

func (c relayCore) Write(e zapcore.Entry, fields []zap.Field) error {
	// The caller may go on to change a map or a slice, so With encodes those now, and
	// the fields before them, to keep the order. The rest reach Write, as a core expects.
	core, fields, early := c.Core, slices.Clone(fields), 0
	for i, f := range fields {
		if f.Type == zapcore.StringerType {
			fields[i] = zap.String(f.Key, fmt.Sprintf("%s", f.Interface))
		} else if f.Interface != nil && f.Type != zapcore.ErrorType && f.Type != zapcore.TimeType {
			early = i + 1
		}
	}
	if early > 0 {
		core = core.With(fields[:early])
	}
	written, behind := c.relay.send(func() { core.Check(e, nil).Write(append(fields[early:], c.relay.takeDropped()...)...) })
	if behind {
		return nil
	}
	select {
	case <-written:
	case <-time.After(maxWait):
		c.relay.mu.Lock()
		c.relay.behind = c.relay.writing
		c.relay.mu.Unlock()
	}
	return nil
}

// Sync waits for every earlier line, however long that takes.
func (c relayCore) Sync() error {
	if written, _ := c.relay.send(func() { _ = c.Core.Sync() }); written != nil {
		<-written
	}
	return nil
}
