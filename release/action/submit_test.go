package action_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func idempotency(t *testing.T, p storetest.Place) {
	replicas := []*replica[json.RawMessage, json.RawMessage]{serve(t, p, echo[json.RawMessage]), standby(t, p, echo[json.RawMessage])}
	spellings := []string{`{"a":1.50,"b":["é"]}`, `{ "b": ["\u00e9"], "a": 15e-1 }`, `{"a":1.5,"b":["é"]}`}
	ops := make([]action.Operation, 12)
	var submitting sync.WaitGroup
	for i := range ops {
		submitting.Go(func() {
			var err error
			if ops[i], err = replicas[i%2].Submit(t.Context(), json.RawMessage(spellings[i%3]), action.Key("k")); err != nil {
				t.Error(err)
			}
		})
	}
	submitting.Wait()
	r := replicas[0]
	r.await(ops[0].ID, action.Succeeded)
	for _, op := range ops {
		if op.ID != ops[0].ID {
			t.Errorf("both %s and %s", op.ID, ops[0].ID)
		}
	}
	if _, err := r.Submit(t.Context(), json.RawMessage(`{"a":1.51,"b":["é"]}`), action.Key(" k ")); !errors.Is(err, action.ErrConflict) {
		t.Error(err)
	}
	if s := r.summary(); s.Succeeded+s.Pending+s.Running != 1 {
		t.Errorf("%+v", s)
	}
}

func oddInput(t *testing.T, p storetest.Place) {
	r := serve(t, p, func(c context.Context, in string) (string, error) {
		return in, action.Save(c, action.Progress{Message: in}, in)
	})
	for _, in := range []string{"", "a\x00b", `\u0000 \ufffd`, "\uFFFD <&> 😀\u2028", `'; -- $1 {now} %s`, strings.Repeat("x", action.MaxSize-2)} {
		if _, out := r.await(r.submit(in), action.Succeeded); out != in {
			t.Errorf("%.50q came back as %.50q", in, out)
		}
	}
	for _, bad := range []struct {
		in, key string
		want    error
	}{
		{"caf\xe9", "", action.ErrInvalid},
		{strings.Repeat("x", action.MaxSize-1), "", action.ErrTooLarge},
		{"", "a\x00b", action.ErrInvalid},
		{"", "\xff", action.ErrInvalid},
		{"", strings.Repeat("k", 513), action.ErrInvalid},
	} {
		if _, err := r.Submit(t.Context(), bad.in, action.Key(bad.key)); !errors.Is(err, bad.want) {
			t.Errorf("%.20q with the key %.20q: %v", bad.in, bad.key, err)
		}
	}
	for _, id := range []string{"", "a\x00b", "\xff", strings.Repeat("x", 1<<16)} {
		if _, _, err := r.Get(t.Context(), id); !errors.Is(err, action.ErrNotFound) {
			t.Errorf("the id %.20q: %v", id, err)
		}
	}
}

func inTransaction(t *testing.T, p storetest.Place) {
	r, c := serve(t, p, echo[string]), t.Context()
	driver, address := "sqlite", p.Address+"?_txlock=immediate&_pragma=busy_timeout(30000)"
	if p.Server != nil {
		driver, address = "pgx", p.Address+"&default_query_exec_mode=exec"
	}
	db, err := sql.Open(driver, address)
	must(t, err)
	defer db.Close()
	begins := map[string]func() (in action.SubmitOption, commit, rollback func() error){
		"sql": func() (action.SubmitOption, func() error, func() error) {
			tx, err := db.Begin()
			must(t, err)
			return action.InTx(tx), tx.Commit, tx.Rollback
		},
	}
	if p.Server != nil {
		conn, err := pgx.Connect(c, address)
		must(t, err)
		defer conn.Close(c)
		begins["pgx"] = func() (action.SubmitOption, func() error, func() error) {
			tx, err := conn.Begin(c)
			must(t, err)
			return action.InPgxTx(tx), func() error { return tx.Commit(c) }, func() error { return tx.Rollback(c) }
		}
	}
	for name, begin := range begins {
		absent := func(id string) {
			if _, _, err := r.Get(c, id); !errors.Is(err, action.ErrNotFound) {
				t.Errorf("%s: without a commit: %v", name, err)
			}
		}
		in, _, rollback := begin()
		id := r.submit("lost", in, action.Key(name))
		w := httptest.NewRecorder()
		if r.Accept(w, httptest.NewRequest(http.MethodPost, "/jobs", nil), "/jobs", "early", in); w.Code != http.StatusInternalServerError {
			t.Errorf("%s: answered %d before the commit", name, w.Code)
		}
		must(t, rollback())
		absent(id)

		in, commit, _ := begin()
		id = r.submit("kept", in, action.Key(name))
		if _, err := r.Submit(c, "other", in, action.Key(name)); !errors.Is(err, action.ErrConflict) || r.submit("kept", in, action.Key(name)) != id {
			t.Errorf("%s: the key does not hold: %v", name, err)
		}
		absent(id)
		must(t, commit())
		r.await(id, action.Succeeded)
	}
}

func noPoll(t *testing.T, p storetest.Place) {
	startsWithoutPolls(t, p, func(r *replica[int, int], i int) { r.submit(i) })
}

// With a poll a second, operations that each wait for the last would take a second apiece.
func startsWithoutPolls(t *testing.T, p storetest.Place, submit func(*replica[int, int], int)) {
	const n = 20
	ran := make(chan int, n)
	r := serve(t, p, func(_ context.Context, i int) (int, error) { ran <- i; return i, nil }, action.Concurrency(1))
	polls, polled := r.store.Subscribe("nothing"), 0
	for i := range n {
		submit(r, i)
		receive(t, ran)
		select {
		case <-polls:
			polled++
		default:
		}
	}
	if polled >= n-2 {
		t.Errorf("%d polls for %d operations", polled, n)
	}
}

func handler(t *testing.T, p storetest.Place) {
	r := serve(t, p, func(c context.Context, in string) (string, error) {
		switch in {
		case "secret failure":
			return "", action.Permanent(errors.New("secret cause"))
		case "secret wait":
			_ = action.Save(c, action.Progress{Done: 1, Total: 2}, "secret checkpoint")
			<-c.Done()
		}
		return "tea", nil
	})
	expect := func(w *httptest.ResponseRecorder, code int, text string) {
		t.Helper()
		if body := w.Body.String(); w.Code != code || !strings.Contains(body, text) || strings.Contains(body, "secret") {
			t.Errorf("%d %.200s, want %d and %s", w.Code, body, code, text)
		}
	}
	post := func(in, key string) *httptest.ResponseRecorder {
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/jobs", nil)
		req.Header.Set("Idempotency-Key", key)
		r.Accept(w, req, "/jobs/", in)
		return w
	}
	accepted := func(in, key string) (id string) {
		w := post(in, key)
		id, ok := strings.CutPrefix(w.Header().Get("Location"), "/jobs/")
		if expect(w, http.StatusAccepted, id); !ok || w.Header().Get("Retry-After") != "1" {
			t.Fatal(w.Header())
		}
		return id
	}
	call := func(method, id string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(method, "/jobs/"+id, nil))
		return w
	}
	done, failed, waits := accepted("secret order", "secret"), accepted("secret failure", ""), accepted("secret wait", "")
	r.await(done, action.Succeeded)
	r.await(failed, action.Failed)
	storetest.Eventually(t, "it shows progress", func() bool { return strings.Contains(call("GET", waits).Body.String(), `"done":1`) })
	if accepted("secret order", `"secret"`) != done {
		t.Error("a quoted key is another key")
	}
	expect(post("other", "secret"), http.StatusConflict, "different input")
	expect(post(strings.Repeat("secret", action.MaxSize/5), ""), http.StatusRequestEntityTooLarge, "the limit is 1048576")
	expect(post("secret\xff", ""), http.StatusBadRequest, "not UTF-8")
	expect(call("GET", done), http.StatusOK, `"result":"tea"`)
	expect(call("GET", failed), http.StatusOK, `"error":"the operation failed"`)
	expect(call("GET", "nope"), http.StatusNotFound, "no such operation")
	expect(call("DELETE", done), http.StatusConflict, `"state":"succeeded"`)
	for _, method := range []string{"OPTIONS", "POST", "PUT"} {
		expect(call(method, waits), http.StatusMethodNotAllowed, "DELETE")
	}
	expect(call("HEAD", waits), http.StatusOK, "")
	expect(call("GET", waits), http.StatusOK, `"state":"running","progress":{"done":1,"total":2}`)
	expect(call("DELETE", waits), http.StatusOK, `"state":"cancelled"`)
}

func TestRegistration(t *testing.T) {
	t.Parallel()
	env := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}
	db := func() fx.Option { return storetest.Place{Address: t.TempDir() + "/db"}.Option() }
	for want, option := range map[string]fx.Option{
		"needs a store":         action.Func("job", echo[int]),
		"the name is taken":     fx.Options(db(), action.Func("job", echo[int]), action.Func("job", echo[string])),
		"its own pair of types": fx.Options(db(), action.Func("a", echo[int]), action.Func("b", echo[int])),
		"want a name":           fx.Options(db(), action.Func("a\nb", echo[int])),
		"function is nil":       fx.Options(db(), action.Func[int, int]("job", nil)),
		"option Concurrency":    fx.Options(db(), action.Func("job", echo[int], action.Concurrency(0))),
		"Runner needs a store":  fx.Invoke(func(*action.Runner) {}),
		"option Timeout":        fx.Options(db(), action.Func("job", echo[int], action.Timeout(-time.Second))),
	} {
		svc := env.Launch(t, option)
		if report := svc.Wait(); report.ExitCode != 3 || !strings.Contains(svc.Output(), want) {
			t.Errorf("want %q: %s", want, svc.Output())
		}
	}
	var runner *action.Runner
	env.Start(t, db(), fx.Populate(&runner))
	if kinds, err := runner.Summary(t.Context()); err != nil || len(kinds) > 0 {
		t.Errorf("an app without actions has the kinds %v: %v", kinds, err)
	}
}
