package chart

import (
	"slices"

	"github.com/lastcall/lastcall/internal/env"
)

// misspelling is a variable that the runtime would warn of.
type misspelling struct {
	name, nearest string
	at            field
}

func (k *container) misspellings() (all []misspelling) {
	for _, name := range k.env.names() {
		nearest, misspelt := env.Misspelt(name, func(name string) string { return k.env.lookup(name).value })
		isPrefix := slices.ContainsFunc(k.env.envFrom, func(s source) bool { return s.prefix == name })
		if at := k.env.lookup(name).at; misspelt && !isPrefix && at.obj != nil {
			all = append(all, misspelling{name, nearest, at})
		}
	}
	return all
}

// misspeltJob reports whether the container is a Job's, and has a misspelt variable
// but no LASTCALL_RUN. It may be meant for another program, so only its spelling is checked.
func (k *container) misspeltJob() bool { return k.isJob() && !k.oneOff() && len(k.misspellings()) > 0 }

func (k *container) checkSpelling() {
	for _, m := range k.misspellings() {
		if m.nearest == envRun && k.misspeltJob() {
			k.find(Fail, "misspelt", m.at, "the runtime does not read "+m.name+", so the Job runs the whole service and never ends", "rename it to "+envRun)
		} else {
			k.find(Warn, "misspelt", m.at, "the runtime does not read "+m.name, "remove it, or rename it: the nearest setting is "+m.nearest)
		}
	}
}
