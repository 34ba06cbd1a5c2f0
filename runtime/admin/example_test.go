package admin_test

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
)

func ExampleServer_Handle() {
	runtime.Main(admin.Module, fx.Invoke(func(s *admin.Server) {
		s.Handle("GET /debug/pprof/", http.HandlerFunc(pprof.Index))
	}))
}

func ExampleLoadSettings() {
	env := map[string]string{"LASTCALL_ADMIN_ADDR": ":8081"}
	_, err := admin.LoadSettings(func(name string) string { return env[name] }, nil)
	fmt.Println(err)
	// Output: LASTCALL_ADMIN_ADDR=":8081": off loopback it needs LASTCALL_ADMIN_TOKEN
}
