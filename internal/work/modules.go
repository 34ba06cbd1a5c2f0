package work

import (
	"path"
	"reflect"
	"regexp"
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
	upwards      = regexp.MustCompile(`^(\.\.?/)+`)
	lastcallPath = strings.TrimSuffix(reflect.TypeFor[Work]().PkgPath(), "internal/work")
)

// modulesOf takes for the service's the main module and those that have no version:
// its siblings in a go.work, and directories that replace a version never published.
// A library that is patched or pinned has a version on one side, and so stays a library.
func modulesOf(info *debug.BuildInfo) modules {
	m := modules{"main": true, "command-line-arguments": true}
	if info == nil {
		return m
	}
	for _, dep := range info.Deps {
		unpublished := dep.Version == "(devel)" || dep.Version == "v0.0.0" || strings.HasPrefix(dep.Version, "v0.0.0-00010101000000-")
		pinned := dep.Replace != nil && dep.Replace.Version != "" && dep.Replace.Version != "(devel)"
		if m[dep.Path] = unpublished && !pinned; dep.Replace != nil && !m[dep.Path] {
			m[upwards.ReplaceAllString(dep.Replace.Path, "/")] = false // where its files are; a directory begins with a slash
		}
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
		folder := strings.ToLower(module) + "/"
		if !strings.HasPrefix(folder, "/") {
			folder = "/vendor/" + folder
		}
		if !own && (strings.Contains(file, strings.ToLower(module)+"@") || strings.Contains(file, folder)) {
			return true
		}
	}
	return false
}
