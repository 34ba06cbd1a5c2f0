package work

import (
	"runtime/debug"
	"testing"
)

func TestWhichCodeIsTheServices(t *testing.T) {
	const lastcall = "github.com/lastcall/lastcall"
	shop := modulesOf(&debug.BuildInfo{Main: debug.Module{Path: "example.com/shop.go"}, Deps: []*debug.Module{
		{Path: "example.com/shop.go/sdk", Version: "v1.0.0"},
		{Path: "example.com/sibling", Version: "(devel)"},
		{Path: "example.com/local", Version: "v0.0.0-00010101000000-000000000000", Replace: &debug.Module{Path: "../local"}},
		{Path: "example.com/patched", Version: "v1.2.0", Replace: &debug.Module{Path: "./patched"}},
		{Path: "example.com/pinned", Version: "v0.0.0", Replace: &debug.Module{Path: "example.com/fork", Version: "v2.1.0"}},
		{Path: "example.com/Untagged", Version: "v0.0.0-20260101000000-0123456789ab"},
		{Path: lastcall, Version: "(devel)"},
	}})
	itself := modulesOf(&debug.BuildInfo{Main: debug.Module{Path: lastcall}})
	for _, tc := range []struct {
		modules        modules
		function, file string
		want           bool
	}{
		{shop, "main.send", "/src/main.go", true},
		{shop, "example.com/shop%2ego.Send", "/src/shop.go", true},
		{shop, "example.com/shop.go/mail.(*Box[...]).send.func1", "/src/mail/box.go", true},
		{shop, "example.com/shop.go/vendor/mail.send", "/src/vendor/mail/box.go", true},
		{shop, "example.com/shop.go/sdk.loop", "/src/sdk/loop.go", false},
		{shop, "example.com/shop.gopher/mail.send", "/mod/mail.go", false},
		{shop, "example.com/sibling.send", "/sibling/send.go", true},
		{shop, "example.com/local/mail.send", "/local/mail/send.go", true},
		{shop, "example.com/patched.loop", "/src/patched/loop.go", false},
		{shop, "main.handle.Start.func1", "/mod/example.com/!untagged@v0.0.0-20260101000000-0123456789ab/start.go", false},
		{shop, "main.handle.Start.func1", "/src/vendor/example.com/Untagged/start.go", false},
		{shop, "main.handle.Start.func1", "/src/patched/loop.go", false},
		{shop, "example.com/pinned.janitor", "/mod/example.com/fork@v2.1.0/cache.go", false},
		{shop, "main.handle.Start.func1", "/mod/example.com/fork@v2.1.0/cache.go", false},
		{shop, "net/http.(*persistConn).readLoop", "net/http/transport.go", false},
		{shop, lastcall + "/periodic.(*alone).dispatch", "/lastcall/periodic/dispatch.go", false},
		{itself, lastcall + "/periodic.(*alone).dispatch", "/lastcall/periodic/dispatch.go", false},
		{itself, lastcall + "/periodic.TestRun.func1", "/lastcall/periodic/run_test.go", true},
		{itself, lastcall + "/examples/outbox/mail.send", "/lastcall/examples/outbox/mail/send.go", true},
		{modulesOf(nil), "main.send", "main.go", true},
	} {
		if got := tc.modules.owns(call{function: tc.function, file: tc.file}); got != tc.want {
			t.Errorf("%s in %s: %v", tc.function, tc.file, got)
		}
	}
}
