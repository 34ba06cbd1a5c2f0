package runtime

import (
	"slices"
	"strings"

	"go.uber.org/fx/fxevent"
	"go.uber.org/zap"
)

// ignored finds the author's options that have no effect, of which fx says nothing.
type ignored struct {
	unused  []decorator // those that have not run
	loggers []string    // the constructors given to fx.WithLogger, the root's first
}

// decorator is an fx.Decorate or an fx.Replace.
type decorator struct {
	name, module string // as in fx's Run event
	types        []string
	replaces     bool
}

func (ig *ignored) note(event fxevent.Event) {
	switch e := event.(type) {
	case *fxevent.LoggerInitialized:
		ig.loggers = append(ig.loggers, e.ConstructorName)
	case *fxevent.Decorated:
		if !ownFunction.MatchString(e.DecoratorName) {
			ig.unused = append(ig.unused, decorator{e.DecoratorName, e.ModuleName, e.OutputTypeNames, false})
		}
	case *fxevent.Replaced:
		ig.unused = append(ig.unused, decorator{"stub(" + strings.Join(e.OutputTypeNames, "") + ")", e.ModuleName, e.OutputTypeNames, true})
	case *fxevent.Run:
		if e.Kind == "decorate" || e.Kind == "replace" {
			ig.unused = slices.DeleteFunc(ig.unused, func(d decorator) bool { return d.name == e.Name && d.module == e.ModuleName })
		}
	}
}

// warn is called once the app is built.
func (ig *ignored) warn(log *zap.Logger) {
	// The runtime has to see every event, and fx lets it stand ahead of only the root's logger.
	for _, constructor := range ig.loggers[1:] {
		log.Warn("fx.WithLogger has no effect inside a module: pass it to runtime.Main, and tell events apart by their ModuleName",
			zap.String("constructor", readable(constructor)))
	}
	for _, d := range ig.unused {
		option, forInterface := "fx.Decorate", "have the function return the interface"
		if d.replaces {
			option, forInterface = "fx.Replace", "write fx.Replace(fx.Annotate(value, fx.As(new(Interface))))"
		}
		fields := []zap.Field{zap.Strings("types", d.types)}
		fix := "if the app asks for an interface, " + forInterface
		if d.module != "" {
			fields = append(fields, zap.String("module", d.module))
			fix = "it reaches only its own module: for the whole app, move it out of fx.Module; " + fix
		}
		log.Warn(option+" has no effect: nothing asks for its type", append(fields, zap.String("fix", fix))...)
	}
}
