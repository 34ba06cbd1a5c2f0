package main

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/storetest"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestActionCommands(t *testing.T) {
	t.Parallel()
	storetest.Suite{"list, show, retry and cancel": steerActions}.Run(t)
}

func steerActions(t *testing.T, p storetest.Place) {
	var mended atomic.Bool
	export := action.Func("export", func(_ context.Context, in string) (string, error) {
		if !mended.Load() {
			return "", errors.New("bad\x1b[2J\nnews")
		}
		return in + ".csv", nil
	}, action.Retry(0, 0))
	var exports *action.Kind[string, string]
	var imports *action.Kind[int, int]
	active := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s"}.Start(t, p.Option(), export)
	next := runtimetest.Env{"LASTCALL_SERVICE": "shop", "LASTCALL_DRAIN": "0s", "LASTCALL_ROLE": "standby"}.Start(t, p.Option(), export,
		action.Func("import", func(context.Context, int) (int, error) { return 0, nil }), fx.Populate(&exports, &imports))
	failing, err1 := exports.Submit(t.Context(), "tea")
	waiting, err2 := imports.Submit(t.Context(), 1)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	at := "--store=" + p.Address
	shows := func(text string, args ...string) {
		storetest.Eventually(t, "it shows "+text, func() bool { return strings.Contains(expectCLI(t, 0, "", append(args, at)...), text) })
	}
	shows(failing.ID, "actions", "list", "--state= Failed")
	shows("knows the kind \"import\"", "actions")
	expectCLI(t, 0, `(?s)export +0 +0 +0 +1 +0 +-\nimport +1 +0 .*failed +- +1 .*"bad\\x1b\[2J\\nnews"\n$`, "actions", "--kind=export", at)
	expectCLI(t, 2, `want pending, running`, "actions", "--state=done", at)
	expectCLI(t, 2, `unknown command "lsit"`, "actions", "lsit", at)
	expectCLI(t, 1, `"nope": there is no such operation`, "actions", "show", "nope", at)

	mended.Store(true)
	expectCLI(t, 0, failing.ID+` is pending`, "actions", "retry", strings.ToUpper(failing.ID), at)
	shows(`"result": "tea.csv"`, "actions", "show", failing.ID, "--json")
	expectCLI(t, 0, `(?s)state +succeeded\n.*input +"tea"\nresult +"tea.csv"\n$`, "actions", "show", failing.ID, at)
	expectCLI(t, 1, `does not allow it: succeeded\n`+waiting.ID+` is cancelled\n$`, "actions", "cancel", failing.ID, waiting.ID, at)
	active.Stop()
	if _, err := imports.Submit(t.Context(), 2); err != nil {
		t.Fatal(err)
	}
	shows("No replica is active", "actions")
	next.Stop()
	expectCLI(t, 1, `does not allow it: cancelled`, "actions", "retry", waiting.ID, at)
}
