package chart

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/env"
)

// These match a URL in a command, or a probe's path, that ends in /ready or /live.
var readyURL, liveURL = endingIn("ready"), endingIn("live")

func endingIn(name string) *regexp.Regexp {
	return regexp.MustCompile(`(^|^/|(://[^/\s]+|localhost|:\d+)/)` + name + `/?($|[?#\s"';&|])`)
}

func asksFor(probe field, url *regexp.Regexp) bool {
	return slices.ContainsFunc(append(probe.get("exec", "command").texts(), probe.get("httpGet", "path").text()), url.MatchString)
}

func (k *container) checkProbes(s settings) {
	switch probe := k.spec.get("readinessProbe"); {
	case !probe.filled() && s.Addr == env.Off:
		k.find(Warn, "no-readiness", probe, "with no readiness probe, an update goes on before the service has started",
			"add a readinessProbe with httpGet on /ready, on the admin listener")
	case !probe.filled():
		k.find(Fail, "no-readiness", probe, "with no readiness probe, the pod gets traffic before the service has started",
			"add a readinessProbe with httpGet on /ready")
	case asksFor(probe, liveURL):
		k.find(Warn, "readiness-on-live", probe, "/live answers 200 even when the service wants no traffic", "probe /ready")
	}
	if probe := k.spec.get("livenessProbe"); asksFor(probe, readyURL) {
		k.find(Fail, "liveness-on-ready", probe,
			"/ready answers 503 whenever the service wants no traffic, which is no reason to kill it",
			"probe /live")
	}
}

// checkReach compares each httpGet probe with the two listeners that answer probes.
func (k *container) checkReach(s settings) {
	addr, admin := k.env.lookup(envAddr), k.env.lookup(envAdminAddr)
	host, port, err := net.SplitHostPort(strings.TrimSpace(addr.value))
	adminHost, adminPort, _ := net.SplitHostPort(cmp.Or(strings.TrimSpace(admin.value), "127.0.0.1:8081"))
	neither, fix := " is neither that of "+envAddr+" nor the admin one", "probe the port of "+envAddr
	if s.Addr == env.Off {
		neither, fix = " is not the admin one, and "+envAddr+" is off", "probe the admin listener, with "+envAdminAddr+"=:"+adminPort+" and "+envAdminToken
	}
	if err != nil && s.Addr != env.Off || addr.unknown != "" || s.unsettled[envAddr] {
		return
	}
	for _, key := range []string{"startupProbe", "readinessProbe", "livenessProbe"} {
		get := k.spec.get(key, "httpGet")
		asked := get.get("port").text()
		if asked == "" || get.get("host").text() != "" {
			continue
		}
		for _, p := range k.spec.get("ports").items() {
			if p.get("name").text() == asked {
				asked = p.get("containerPort").text()
			}
		}
		const rule, unseen = "probe-address", " is on loopback, and the kubelet probes the pod's address"
		switch {
		case asked == port:
			if loopback(host) {
				k.find(Warn, rule, addr.at, envAddr+unseen, "leave out the host, as in :8080")
			}
		case admin.unknown != "" || s.unsettled[envAdminAddr]:
		case asked != adminPort:
			k.find(Warn, rule, get.get("port"), "port "+asked+neither, fix)
		case loopback(adminHost):
			k.find(Warn, rule, get.get("port"), "the admin listener"+unseen, fix)
		}
	}
}

func loopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
