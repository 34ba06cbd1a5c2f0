package respond

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"
)

var methods = []string{
	http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
	http.MethodHead, http.MethodOptions, http.MethodConnect, http.MethodTrace,
}

// Rename tells r's owner of the pattern that a router has matched. A pattern
// without a method gets r's, unless the client has made that up.
func Rename(r *http.Request, pattern string) {
	x := exchangeOf(r)
	if x == nil || x.Owner == nil || pattern == "" {
		return
	}
	if strings.HasPrefix(pattern, "/") && slices.Contains(methods, r.Method) {
		pattern = r.Method + " " + pattern
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if partial := strings.HasSuffix(pattern, "*"); !x.over && (!partial || !x.renamed) { // as a subrouter of chi has it
		x.renamed = true
		x.Owner.Rename(pattern)
	}
}

// Retime returns a copy of r whose deadline is d, in place of the one it had.
func Retime(r *http.Request, d time.Duration) *http.Request {
	x := exchangeOf(r)
	if x == nil { // as in a test of the router alone
		if d == Endless {
			return r
		}
		c, cancel := context.WithTimeout(r.Context(), d)
		context.AfterFunc(c, cancel)
		return r.WithContext(c)
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	if x.over {
		return r
	}
	c := r.Context()
	// A deadline that differs is one that other middleware has set, and it stands.
	if end, bounded := c.Deadline(); bounded && end.Equal(x.end) && (d == Endless || d > time.Until(end)) {
		c = x.withoutDeadline(c)
	}
	r = r.WithContext(x.limit(c, d))
	x.copies = append(x.copies, r)
	return r
}

// withoutDeadline returns c without the deadline in force. It keeps c's values, and is
// cancelled with c for any other reason.
func (x *Exchange) withoutDeadline(c context.Context) context.Context {
	replaced := x.current
	free, cancel := context.WithCancelCause(valuesOver{x, context.WithoutCancel(c)})
	stop := context.AfterFunc(c, func() {
		if replaced.Err() == nil {
			cancel(context.Cause(c))
		}
	})
	x.onRelease(func() { stop(); cancel(nil) })
	return free
}

// valuesOver is a context with the values of another laid over its own.
type valuesOver struct {
	context.Context
	values context.Context
}

func (c valuesOver) Value(k any) any {
	if v := c.values.Value(k); v != nil {
		return v
	}
	return c.Context.Value(k)
}

// Within calls h with the deadline d, and answers for it if it gives up, so that
// middleware between here and the route sees the status that the client gets.
func Within(rw http.ResponseWriter, r *http.Request, d time.Duration, h http.Handler) {
	w, x := Wrap(rw, r), exchangeOf(r)
	if x == nil {
		(&Exchange{Context: r.Context()}).Serve(w, r, d, h)
		return
	}
	if r.Pattern != x.r.Pattern { // chi, echo and http.ServeMux set it
		Rename(r, r.Pattern)
	}
	r = Retime(r, d)
	h.ServeHTTP(w, r)
	x.mu.Lock()
	innermost := x.current == r.Context()
	x.mu.Unlock()
	x.conclude(w, innermost)
}
