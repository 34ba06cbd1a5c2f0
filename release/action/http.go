package action

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

// Accept submits in, under the request's Idempotency-Key if it has one, and
// answers as Accepted does. A refusal is answered with 400, 409 or 413, and a
// failing store with 503. It refuses a transaction with 500, since it would
// answer before the commit.
//
// All clients share one space of keys. Where they do not trust each other, pass
// a [Key] that includes the client's name.
func (k *Kind[In, Out]) Accept(w http.ResponseWriter, r *http.Request, under string, in In, opts ...SubmitOption) {
	key := strings.TrimSpace(r.Header.Get("Idempotency-Key"))
	if len(key) > 1 && key[0] == '"' && key[len(key)-1] == '"' { // clients differ on quoting it
		key = key[1 : len(key)-1]
	}
	s := newSubmission(append([]SubmitOption{Key(key)}, opts...))
	if s.tx != nil {
		ctx.Logger(r.Context()).Error("Accept would answer before the transaction commits: call Submit, commit, and then call Accepted")
		answer(w, http.StatusInternalServerError, status{Error: "the input cannot be stored"})
		return
	}
	op, err := k.submit(r.Context(), in, s)
	if err != nil {
		refuse(w, r, err)
		return
	}
	accepted(w, under, op)
}

// Accepted answers 202 with the operation's status, a Retry-After, and a
// Location that is its id under a path such as "/exports". Call it once the
// transaction that submitted op has committed.
func (k *Kind[In, Out]) Accepted(w http.ResponseWriter, under string, op Operation) {
	k.kind.runner.announce(false)
	accepted(w, under, op)
}

func accepted(w http.ResponseWriter, under string, op Operation) {
	w.Header().Set("Location", strings.TrimSuffix(under, "/")+"/"+op.ID)
	w.Header().Set("Retry-After", "1")
	answer(w, http.StatusAccepted, statusOf(op, ""))
}

// ServeHTTP answers GET with the status of an operation of this kind, and
// cancels it on DELETE. The id is the pattern's {id}, or else the end of the
// path. It shows the progress and the result, and never the input or the text
// of an error. It does not authenticate: mount it behind what does.
func (k *Kind[In, Out]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := cmp.Or(r.PathValue("id"), path.Base(r.URL.Path))
	var op Operation
	var result string
	var err error
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		op, result, err = k.kind.get(r.Context(), id)
	case http.MethodDelete:
		op, err = k.Cancel(r.Context(), id)
	default:
		w.Header().Set("Allow", "GET, HEAD, DELETE")
		answer(w, http.StatusMethodNotAllowed, status{Error: "want GET for the status, or DELETE to cancel"})
		return
	}
	switch {
	case errors.Is(err, ErrState):
		answer(w, http.StatusConflict, status{ID: op.ID, State: op.State, Error: "the operation has already finished"})
	case err != nil:
		refuse(w, r, err)
	default:
		if !op.State.Final() {
			w.Header().Set("Retry-After", "1")
		}
		answer(w, http.StatusOK, statusOf(op, result))
	}
}

// status is all that a client may know.
type status struct {
	ID       string          `json:"id,omitempty"`
	State    State           `json:"state,omitempty"`
	Progress *Progress       `json:"progress,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Error    string          `json:"error,omitempty"`
	Created  time.Time       `json:"created,omitzero"`
	Ended    time.Time       `json:"ended,omitzero"`
}

func statusOf(op Operation, result string) status {
	s := status{ID: op.ID, State: op.State, Progress: &op.Progress, Result: raw(result), Created: op.Created.UTC(), Ended: op.Ended.UTC()}
	if op.State == Failed {
		s.Error = "the operation failed"
	}
	return s
}

func refuse(w http.ResponseWriter, r *http.Request, err error) {
	switch why, refused := errors.AsType[refusal](err); {
	case errors.Is(err, ErrNotFound):
		answer(w, http.StatusNotFound, status{Error: ErrNotFound.Error()})
	case errors.Is(err, ErrConflict):
		answer(w, http.StatusConflict, status{Error: ErrConflict.Error()})
	case refused && errors.Is(err, ErrTooLarge):
		answer(w, http.StatusRequestEntityTooLarge, status{Error: why.Error()})
	case refused:
		answer(w, http.StatusBadRequest, status{Error: why.Error()})
	case errors.Is(err, ErrInvalid):
		ctx.Logger(r.Context()).Error("the action's input cannot be encoded", zap.Error(err))
		answer(w, http.StatusInternalServerError, status{Error: "the input cannot be stored"})
	default:
		if !errors.Is(r.Context().Err(), context.Canceled) {
			ctx.Logger(r.Context()).Error("the store is failing", zap.Error(err))
		}
		w.Header().Set("Retry-After", "1")
		answer(w, http.StatusServiceUnavailable, status{Error: "operations are unavailable for now"})
	}
}

// refusal is an error whose text is fit for the client.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func answer(w http.ResponseWriter, code int, s status) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(s)
}
