package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/periodic"
	"github.com/lastcall/lastcall/shutdown"
)

const controlTimeout = 3 * time.Second

// control serves one of the scheduler's methods. The task is a parameter rather
// than part of the path, where a name such as ".." would not survive.
func (b *board) control(verb string, do func(context.Context, string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
		name := r.FormValue("task")
		if name == "" {
			http.Error(w, "name the task, as in /"+verb+"?task=NAME", http.StatusBadRequest)
			return
		}
		err := ctx.ErrShutdown
		if b.Shutdown.Stage() < shutdown.Notice {
			c, cancel := b.UntilNotice(r.Context(), controlTimeout)
			defer cancel()
			err = do(c, name)
		}
		switch {
		case err == nil:
			b.Shutdown.Log().Info("admin control", zap.String("control", verb), zap.String("task", name), zap.String("from", r.RemoteAddr))
			w.WriteHeader(http.StatusNoContent)
		case errors.Is(err, periodic.ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
		case errors.Is(err, periodic.ErrRunning), errors.Is(err, periodic.ErrInactive):
			http.Error(w, err.Error(), http.StatusConflict)
		default:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}
