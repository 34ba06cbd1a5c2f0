package env

import (
	"regexp"
	"slices"
	"strings"
)

const prefix = "LASTCALL_"

// known are the variables that the runtime or the CLI reads, without their prefix.
var known = []string{
	"ADDR", "ADMIN_ADDR", "ADMIN_TOKEN", "BUDGET", "CLOSE_GRACE", "DRAIN", "ENV", "LEASE",
	"LOG_LEVEL", "RELEASE", "ROLE", "RUN", "SERVICE", "SHUTDOWN", "STORE",
}

// Misspelt reports whether a variable looks meant for lastcall, which does not read
// it, and returns the nearest one that it does. get is the same environment.
func Misspelt(name string, get Source) (nearest string, is bool) {
	if word, ok := strings.CutPrefix(name, prefix); ok && slices.Contains(known, word) || isServiceLink(name, get) {
		return "", false
	}
	word, prefixed := strings.CutPrefix(strings.ToUpper(name), prefix)
	if prefixed {
		return prefix + Nearest(word, known)[0], true
	}
	for _, k := range known { // the slip may be in the prefix
		if distance(word, prefix+k) <= 2 && strings.HasSuffix(word, k) {
			return prefix + k, true
		}
	}
	return "", false
}

var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$`)

// isServiceLink reports whether Kubernetes makes such a variable for a Service. People
// write NAME_PORT too, but not with a URL for a value, or beside NAME_SERVICE_HOST.
func isServiceLink(name string, get Source) bool {
	service, isPort := strings.CutSuffix(name, "_PORT")
	return serviceLink.MatchString(name) || isPort && (strings.Contains(get(name), "://") || get(service+"_SERVICE_HOST") != "")
}
