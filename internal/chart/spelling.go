package chart

import (
	"slices"
	"strings"
)

var knownVariables = []string{
	envMode, envAddr, envDrain, envBudget, envCloseGrace, envShutdown, envRole, envAdminAddr, envAdminToken,
	"LASTCALL_LOG_LEVEL", "LASTCALL_SERVICE", "LASTCALL_RELEASE", "LASTCALL_LEASE", "LASTCALL_STORE",
}

// checkSpelling finds names within two edits of a setting's. Those of Kubernetes'
// service links, such as LASTCALL_PORT, are further off.
func (k *container) checkSpelling() {
	for _, name := range k.env.names() {
		i := slices.IndexFunc(knownVariables, func(known string) bool { return near(strings.ToUpper(name), known, 2) })
		if i < 0 || slices.Contains(knownVariables, name) || len(name) < len(envMode) { // two edits rewrite so short a name
			continue
		}
		if at := k.env.lookup(name).at; at.obj != nil {
			k.find(Warn, "misspelt", at, "the runtime does not read "+name, "rename it to "+knownVariables[i])
		}
	}
}

// near reports whether so many insertions, deletions and replacements can turn a into b.
func near(a, b string, edits int) bool {
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= edits
	case a[0] == b[0]:
		return near(a[1:], b[1:], edits)
	}
	return edits > 0 && (near(a[1:], b, edits-1) || near(a, b[1:], edits-1) || near(a[1:], b[1:], edits-1))
}
