package work

import (
	"path"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"
)

// modules says of each module in a program, by its path, whether it is the service's.
type modules map[string]bool

var (
	linked = sync.OnceValue(func() modules {
		info, _ := debug.ReadBuildInfo()
		return modulesOf(info)
	})
	lastcallPath = strings.TrimSuffix(reflect.TypeFor[Work]().PkgPath(), "internal/work")
)

// modulesOf takes for the service's the main module and those that have no version:
// its siblings in a go.work, and directories that replace a version never published.
// A patched copy of a library keeps its version, and so stays a library.
func modulesOf(info *debug.BuildInfo) modules {
	m := modules{"main": true, "command-line-arguments": true}
	if info == nil {
		return m
	}
	for _, dep := range info.Deps {
		m[dep.Path] = dep.Version == "(devel)" || dep.Version == "v0.0.0" || strings.HasPrefix(dep.Version, "v0.0.0-00010101000000-")
	}
	m[info.Main.Path] = true
	return m
}

// owns reports whether a call is in the service's own code.
func (m modules) owns(c call) bool {
	dir, rest := path.Split(c.function)
	name, _, _ := strings.Cut(rest, ".")
	pkg := dir + strings.TrimSuffix(strings.ReplaceAll(name, "%2e", "."), "_test")
	if strings.HasSuffix(c.file, "_test.go") {
		return true
	}
	if inside, ok := strings.CutPrefix(pkg, lastcallPath); ok && !strings.HasPrefix(inside, "examples/") && !strings.HasPrefix(inside, "internal/testing/") {
		return false
	}
	for ; pkg != "." && pkg != "/"; pkg = path.Dir(pkg) {
		if own, isModule := m[pkg]; isModule {
			return own && !m.inLibrary(c.file)
		}
	}
	return false
}

// inLibrary is for the closures of a library's function that was inlined, which
// are named after the function that called it.
func (m modules) inLibrary(file string) bool {
	file = strings.ToLower(strings.ReplaceAll(file, "!", "")) // the module cache writes A as !a
	for module, own := range m {
		if module = strings.ToLower(module); !own && (strings.Contains(file, module+"@") || strings.Contains(file, "/vendor/"+module+"/")) {
			return true
		}
	}
	return false
}
