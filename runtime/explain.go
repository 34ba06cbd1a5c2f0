package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"go.uber.org/dig"
)

var (
	functionName = regexp.MustCompile(`^(?:fx\.Annotate\()?(.*?)(?:\(\).*)?$`)
	ownFunction  = regexp.MustCompile(`/lastcall/(runtime|periodic|release|internal)[a-z/]*\.`)
	neededBy     = regexp.MustCompile(`missing dependencies for function "([^"]+)"(\S+)`)
	twice        = regexp.MustCompile(`cannot provide (\S+) from \S+ already provided`)
)

// remedies are for types that are provided twice, by the start of their name.
var remedies = map[string]string{
	"*zap.Logger":  "bring your own logger with fx.Replace or fx.Decorate",
	"*action.Kind": "give each kind of action its own pair of types",
	"*worker.Pool": "give each pool its own type of job",
	"*store.":      "a service has one store",
}

// explain trims fx's chain of "could not build" down to who failed, and why.
func (e *events) explain(err error) error {
	if errors.Is(err, startCancelled{}) {
		return e.c.Err()
	}
	root := dig.RootCause(cmp.Or(e.unreadable, err))
	if _, wiring := errors.AsType[dig.Error](root); !wiring {
		return inFunction(cmp.Or(e.failed, e.invoked), root)
	}
	if strings.Contains(root.Error(), "missing type: *store.Replica") {
		return errors.New("*action.Runner needs a store: add sqlite.Store or postgres.Store")
	}
	if m := neededBy.FindStringSubmatch(err.Error()); m != nil {
		return inFunction(m[1]+m[2], fmt.Errorf("%w; add a constructor to fx.Provide", root))
	}
	if m := twice.FindStringSubmatch(err.Error()); m != nil {
		for prefix, remedy := range remedies {
			if strings.HasPrefix(m[1], prefix) {
				return fmt.Errorf("%s is provided twice: %s", m[1], remedy)
			}
		}
	}
	return err
}

// inFunction names a function, unless it is the runtime's, whose errors say enough.
func inFunction(function string, err error) error {
	if function == "" || ownFunction.MatchString(function) {
		return err
	}
	return fmt.Errorf("%s: %w", readable(function), err)
}

// readable turns fx's name for a function into pkg.Func.
func readable(name string) string {
	return path.Base(functionName.FindStringSubmatch(strings.ReplaceAll(name, "\n", " "))[1])
}
