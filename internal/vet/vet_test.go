package vet

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/lastcall/lastcall/internal/testing/need"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unpack(t *testing.T, files ...fs.FS) string {
	t.Helper()
	dir := t.TempDir()
	for _, f := range files {
		if err := os.CopyFS(dir, f); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// module writes a module of the files given, and returns its folder.
func module(t *testing.T, files map[string]string) string {
	t.Helper()
	archive := txtar.Parse([]byte("-- go.mod --\nmodule example.com/m\ngo 1.26\n"))
	for name, text := range files {
		archive.Files = append(archive.Files, txtar.File{Name: name, Data: []byte(text)})
	}
	return unpack(t, must(txtar.FS(archive)))
}

// Each line of testdata/shop with a "// want" comment has a finding that matches it, and no other has one.
func TestFindings(t *testing.T) {
	t.Parallel()
	shop := filepath.Join(unpack(t, os.DirFS("testdata"), must(txtar.FS(must(txtar.ParseFile("testdata/modules.txtar"))))), "shop")
	wanted := map[string]string{}
	for _, name := range slices.Concat(must(fs.Glob(os.DirFS(shop), "*/*.go")), must(fs.Glob(os.DirFS(shop), "cmd/*/*.go"))) {
		for i, text := range strings.Split(string(must(os.ReadFile(filepath.Join(shop, name)))), "\n") {
			if _, want, ok := strings.Cut(strings.TrimSpace(text), "// want "); ok {
				wanted[fmt.Sprint(name, ":", i+1)] = "^" + strings.Replace(want, ": ", ": .*", 1)
			}
		}
	}

	report, err := Check(t.Context(), []string{"./..."}, Options{Dir: shop})
	if err != nil || len(wanted) == 0 {
		t.Fatalf("%d findings wanted: %v", len(wanted), err)
	}
	for _, f := range report.Findings {
		at, got := fmt.Sprint(filepath.ToSlash(f.File), ":", f.Line), fmt.Sprintf("%s: %s; %s", f.Rule, f.Problem, f.Fix)
		if want, ok := wanted[at]; !ok || !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s: got %q, want %q", at, got, want)
		}
		delete(wanted, at)
	}
	for at, want := range wanted {
		t.Errorf("%s: no finding, want %q", at, want)
	}
}

func TestSilencing(t *testing.T) {
	t.Parallel()
	cases := []struct {
		above, beside string
		silenced      bool
	}{
		{"", "", false},
		{"", "//lastcall:ignore", true},
		{"", "// lastcall:ignore it is a clock", true},
		{"", "/* Lastcall: Ignore */", true},
		{"", "//\u00a0lastcall-ignore", true},
		{"", "//nolint:all //lastcall:ignore", true},
		{"//lastcall:ignore", "", true},
		{"//lastcall:ignore for a reason\n// of two lines", "", true},
		{"//lastcall:ignore\n", "", false},
		{"println() //lastcall:ignore", "", false},
		{"", "//lastcall:ignored", false},
		{"", "// do not use lastcall:ignore here", false},
	}
	files, want := map[string]string{}, map[string]bool{}
	for i, c := range cases {
		unix := fmt.Sprintf("package m\nimport \"time\"\nfunc init() { go func() {\n%s\nfor { %s\ntime.Sleep(1)\n}}()}\n", c.above, c.beside)
		for system, text := range map[string]string{"lf": unix, "crlf": "\ufeff" + strings.ReplaceAll(unix, "\n", "\r\n")} {
			name := fmt.Sprintf("case%d%s.go", i, system)
			files[name], want[name] = text, !c.silenced
		}
	}
	report := must(Check(t.Context(), []string{"."}, Options{Dir: module(t, files)}))
	for name, found := range want {
		if slices.ContainsFunc(report.Findings, func(f Finding) bool { return f.File == name }) != found {
			t.Errorf("want a finding to be %t in:\n%s", found, files[name])
		}
	}
}

func TestNothingPassesUnchecked(t *testing.T) {
	t.Parallel()
	dir := module(t, map[string]string{
		"good/a.go":     "package good",
		"syntax/a.go":   "package syntax\nfunc (",
		"types/a.go":    "package types\nvar _ int = missing",
		"importer/a.go": "package importer\nimport _ \"example.com/m/types\"",
		"tagged/a.go":   "//go:build special\n\npackage tagged",
		"empty/a.txt":   "",
	})
	for pattern, want := range map[string]string{
		"./syntax":    "a.go:2",
		"./importer":  "undefined: missing",
		"./tagged":    "build constraints exclude",
		"./empty/...": "matches no Go package",
		"./absent":    "not found",
	} {
		if _, err := Check(t.Context(), []string{"./good", pattern}, Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
	if report, err := Check(t.Context(), []string{"./tagged"}, Options{Dir: dir, Tags: "special"}); !report.OK {
		t.Errorf("with the tag: %+v, %v", report, err)
	}
}

func TestExamplesAreClean(t *testing.T) {
	need.Long(t)
	for _, dir := range []string{"../../examples", "../../examples/brokered"} {
		if report, err := Check(t.Context(), []string{"./..."}, Options{Dir: dir}); !report.OK {
			t.Errorf("%s: %+v, %v", dir, report, err)
		}
	}
}
