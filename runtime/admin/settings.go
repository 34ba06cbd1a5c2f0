package admin

import (
	"cmp"
	"errors"
	"net"
	"strings"

	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/env"
	"github.com/lastcall/lastcall/runtime"
)

const addrVariable = "LASTCALL_ADMIN_ADDR"

// Settings are those of the admin listener.
type Settings struct {
	Addr  string // LASTCALL_ADMIN_ADDR
	Token string // LASTCALL_ADMIN_TOKEN: required off loopback, and asked for wherever it is set
}

type defaults func(*Settings)

// Defaults lets code change the default settings. The environment still wins.
// In development, a default address without a host means loopback.
func Defaults(set func(*Settings)) fx.Option { return fx.Supply(defaults(set)) }

// LoadSettings starts from the built-in settings, applies defaults if it is not
// nil, and then the environment. The error names the variable.
func LoadSettings(getenv func(string) string, defaults func(*Settings)) (Settings, error) {
	s := Settings{Addr: "127.0.0.1:8081"}
	if defaults != nil {
		defaults(&s)
	}
	if service, _ := runtime.LoadSettings(getenv, nil); service.Development && strings.HasPrefix(s.Addr, ":") {
		s.Addr = "127.0.0.1" + s.Addr
	}
	s.Token = cmp.Or(strings.TrimSpace(getenv("LASTCALL_ADMIN_TOKEN")), strings.TrimSpace(s.Token))
	if err := env.Read(getenv, addrVariable, &s.Addr, env.Addr); err != nil {
		return s, err
	}
	_, err := env.Addr(s.Addr) // it may be from code
	if err == nil && s.Token == "" && !loopback(s.Addr) {
		err = errors.New("off loopback it needs LASTCALL_ADMIN_TOKEN")
	}
	if err != nil {
		return s, &env.Error{Name: addrVariable, Value: s.Addr, Err: err}
	}
	return s, nil
}

// loopback reports whether a host, with or without a port, can only be this machine.
func loopback(host string) bool {
	if h, _, err := net.SplitHostPort(host); err == nil {
		host = h
	}
	return strings.EqualFold(host, "localhost") || net.ParseIP(strings.Trim(host, "[]")).IsLoopback()
}
