package chart

import (
	"slices"

	"github.com/lastcall/lastcall/internal/env"
)

// checkSpelling finds the variables that the runtime would warn of.
func (k *container) checkSpelling() {
	for _, name := range k.env.names() {
		nearest, misspelt := env.Misspelt(name, func(name string) string { return k.env.lookup(name).value })
		isPrefix := slices.ContainsFunc(k.env.envFrom, func(s source) bool { return s.prefix == name })
		if at := k.env.lookup(name).at; misspelt && !isPrefix && at.obj != nil {
			k.find(Warn, "misspelt", at, "the runtime does not read "+name, "remove it, or rename it: the nearest setting is "+nearest)
		}
	}
}
