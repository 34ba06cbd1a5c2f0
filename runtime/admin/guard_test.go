package admin_test

import (
	"encoding/base64"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lastcall/lastcall/internal/testing/admintest"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestSettings(t *testing.T) {
	for _, tc := range []struct{ code, addr, token, mode, want string }{
		{want: "127.0.0.1:8081"},
		{addr: " LocalHost:1 ", want: "LocalHost:1"},
		{addr: "[::1]:1", want: "[::1]:1"},
		{addr: ":1", token: "t", want: ":1"},
		{code: ":2", mode: "development", want: "127.0.0.1:2"},
		{code: ":2", addr: "127.0.0.1:1", want: "127.0.0.1:1"},
		{code: ":2", want: "needs LASTCALL_ADMIN_TOKEN"},
		{addr: ":1", mode: "development", want: "needs LASTCALL_ADMIN_TOKEN"},
		{addr: "0.0.0.0:1", token: " \n", want: "needs LASTCALL_ADMIN_TOKEN"},
		{addr: "localhost.example:1", want: "needs LASTCALL_ADMIN_TOKEN"},
		{addr: "8081", want: "want host:port"},
		{code: "localhost", want: "want host:port"},
	} {
		env := map[string]string{"LASTCALL_ADMIN_ADDR": tc.addr, "LASTCALL_ADMIN_TOKEN": tc.token, "LASTCALL_ENV": tc.mode}
		s, err := admin.LoadSettings(func(name string) string { return env[name] }, func(s *admin.Settings) {
			if tc.code != "" {
				s.Addr = tc.code
			}
		})
		if err == nil && s.Addr != tc.want || err != nil && (!strings.Contains(tc.want, " ") || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%+v: got %q, %v", tc, s.Addr, err)
		}
	}
}

type request struct {
	want    int
	line    string
	headers []string
}

func ask(want int, line string, headers ...string) request { return request{want, line, headers} }

func expect(t *testing.T, s *runtimetest.Service, requests ...request) {
	t.Helper()
	for _, r := range requests {
		method, path, _ := strings.Cut(r.line, " ")
		if got := admintest.Call(t, s, method, path, r.headers...); got.Status != r.want {
			t.Errorf("%s %q: %d %s, want %d", r.line, r.headers, got.Status, got.Body, r.want)
		}
	}
}

func TestLoopbackRefusesOtherSites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, admin.Module, hourly("sync", admintest.Nothing))
		expect(t, s,
			ask(200, "GET /"),
			ask(200, "GET /status", "Host", "127.0.0.1:9999"), // through a forwarded port
			ask(200, "GET /status", "Host", "[::1]"),
			ask(200, "GET /status", "Origin", "http://localhost"),
			ask(200, "GET /", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"),
			ask(403, "GET /", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"),
			ask(403, "GET /status", "Host", "site.example"),
			ask(403, "GET /status", "Host", "127.0.0.1.site.example:8081"),
			ask(403, "GET /status", "Origin", "https://site.example"),
			ask(403, "POST /pause?task=sync", "Origin", "http://localhost:3000"),
			ask(403, "POST /pause?task=sync", "Origin", "null"),
			ask(403, "POST /pause?task=sync", "Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document"),
			ask(405, "GET /pause?task=sync"),
			ask(404, "GET /metrics"),
		)
		if got := read(t, s, "").Tasks.Items[0].State; got != "idle" {
			t.Errorf("after refused requests the task is %s", got)
		}
		if policy := admintest.Call(t, s, "GET", "/").Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("the policy is %q", policy)
		}
	})
}

func TestToken(t *testing.T) {
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+password))
	}
	for _, addr := range []string{":8081", "127.0.0.1:8081"} { // both in memory
		synctest.Test(t, func(t *testing.T) {
			s := runtimetest.Env{"LASTCALL_ADMIN_TOKEN": "s3:cret\n"}.Start(t,
				admin.Module, admin.Defaults(func(s *admin.Settings) { s.Addr = addr }), hourly("sync", admintest.Nothing))
			expect(t, s,
				ask(200, "GET /ready"),
				ask(200, "GET /live"),
				ask(401, "GET /"),
				ask(401, "GET /ready/../status"),
				ask(401, "GET /status?token=s3:cret"),
				ask(401, "POST /run?task=sync"),
				ask(401, "GET /status", "Authorization", "Bearer s3:cre"),
				ask(401, "GET /status", "Authorization", basic("")),
				ask(200, "GET /status", "Authorization", "bearer  s3:cret"),
				ask(204, "POST /run?task=sync", "Authorization", basic("s3:cret")),
				ask(403, "POST /run?task=sync", "Authorization", basic("s3:cret"), "Sec-Fetch-Site", "cross-site"),
				ask(map[bool]int{true: 200, false: 403}[addr[0] == ':'], "GET /status", "Authorization", "Bearer s3:cret", "Host", "pod.example"),
			)
			if strings.Contains(s.Output(), "cret") {
				t.Error("the token is in the log")
			}
		})
	}
}
