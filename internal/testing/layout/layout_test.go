// Package layout tests what may import what, what is exported, and where SQL lives.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os/exec"
	"path/filepath"
	"regexp"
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

func TestAStoreLinksNoActions(t *testing.T) {
	for pkg, linked := range deps(t, module+"release/sqlite", module+"release/postgres", module+"runtime") {
		if slices.Contains(linked, "./release/action") {
			t.Errorf("%s links them", pkg)
		}
	}
}

func TestNoPublicPackageLinksARigOrTheChartCheck(t *testing.T) {
	for pkg, linked := range deps(t, module+"...") {
		for _, dep := range linked {
			if layer(pkg) >= 0 && (strings.HasPrefix(dep, "./internal/testing/") || dep == "./internal/chart") {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

// sources calls each for the files of the public packages, but for their tests.
func sources(t *testing.T, each func(path string, file *ast.File)) {
	t.Helper()
	for _, top := range layers {
		err := filepath.WalkDir("../../../"+top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err == nil {
				each(path, file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestNoExportedFunctionHasAnInternalType(t *testing.T) {
	sources(t, func(path string, file *ast.File) {
		var internal []string
		for _, spec := range file.Imports {
			if strings.Contains(spec.Path.Value, "/internal/") {
				internal = append(internal, filepath.Base(strings.Trim(spec.Path.Value, `"`)))
			}
		}
		ast.FileExports(file)
		for _, decl := range file.Decls {
			f, ok := decl.(*ast.FuncDecl)
			if !ok || f.Recv != nil && !token.IsExported(strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*")) {
				continue
			}
			for _, name := range internal {
				if signature := types.ExprString(f.Type); regexp.MustCompile(`\b` + name + `\.`).MatchString(signature) {
					t.Errorf("%s: %s is %s", path, f.Name, signature)
				}
			}
		}
	})
}

func TestAllSQLIsInTheStore(t *testing.T) {
	sql := regexp.MustCompile(`\b(SELECT|INSERT INTO|UPDATE|DELETE FROM) `)
	sources(t, func(path string, file *ast.File) {
		for node := range ast.Preorder(file) {
			if text, ok := node.(*ast.BasicLit); ok && sql.MatchString(text.Value) {
				t.Errorf("%s has %s", path, text.Value)
			}
		}
	})
}

func TestShutdownExportsLittle(t *testing.T) {
	out, err := exec.Command("go", "doc", "-all", module+"shutdown").Output()
	if n := len(regexp.MustCompile(`(?m)^(func|type) `).FindAll(out, -1)); err != nil || n == 0 || n > 35 {
		t.Errorf("%d functions and types: %v", n, err)
	}
}
