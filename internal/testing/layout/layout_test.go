// Package layout tests what may import what.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/lastcall/lastcall/"

// Each may import those before it.
var layers = []string{"ctx", "shutdown", "release", "periodic", "runtime"}

// deps returns all that each package links, apart from the standard library.
func deps(t *testing.T, patterns ...string) map[string][]string {
	t.Helper()
	out, err := exec.Command("go", append([]string{"list", "-f", `{{.ImportPath}} {{join .Deps " "}}`}, patterns...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "./")) {
		fields := strings.Fields(line)
		all[fields[0]] = slices.DeleteFunc(fields[1:], func(dep string) bool {
			host, _, _ := strings.Cut(dep, "/")
			return !strings.Contains(host, ".")
		})
	}
	if len(all) < len(patterns) {
		t.Fatalf("go list found only %v", all)
	}
	return all
}

func layer(pkg string) int {
	if parts := strings.Split(pkg, "/"); parts[0] == "." {
		return slices.Index(layers, parts[1])
	}
	return -1
}

func TestImportsRunOneWay(t *testing.T) {
	for pkg, linked := range deps(t, module+"...") {
		for _, dep := range linked {
			if layer(pkg) >= 0 && (layer(dep) > layer(pkg) || strings.HasPrefix(dep, pkg+"/")) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

func TestWhatAPackageLinks(t *testing.T) {
	core := []string{"./", "go.uber.org/", "github.com/robfig/cron/v3", "golang.org/x/sys/"}
	for pkg, linked := range deps(t, module+"runtime", module+"runtime/worker", module+"runtime/admin", module+"release/action") {
		for _, dep := range linked {
			if !slices.ContainsFunc(core, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}
