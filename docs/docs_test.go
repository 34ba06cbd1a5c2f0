// Package docs tests the manual: its Go compiles, and its links lead somewhere.
package docs

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/lastcall/lastcall/"

// importable are the packages that a snippet may use without importing them.
var importable = slices.Concat(
	strings.Fields(`bytes context crypto/tls database/sql encoding/json errors fmt io net net/http os os/exec strings sync sync/atomic
		syscall testing testing/synctest time go.uber.org/fx go.uber.org/zap github.com/robfig/cron/v3
		github.com/jackc/pgx/v5 github.com/jackc/pgx/v5/pgxpool github.com/prometheus/client_golang/prometheus
		google.golang.org/grpc github.com/nats-io/nats.go github.com/nats-io/nats.go/jetstream
		log/slog go.uber.org/zap/exp/zapslog github.com/gin-gonic/gin github.com/go-chi/chi/v5 github.com/labstack/echo/v5`),
	strings.Fields(strings.ReplaceAll(` ctx shutdown shutdown/drill release release/action release/sqlite release/postgres periodic`+
		` runtime runtime/worker runtime/admin runtime/telemetry runtime/runtimetest`, " ", " "+module)),
)

func pages(t *testing.T) map[string]string {
	t.Helper()
	own, _ := filepath.Glob("*.md")
	top, _ := filepath.Glob("../*.md")
	all := map[string]string{}
	for _, name := range append(own, top...) {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		all[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return all
}

var snippet = regexp.MustCompile("(?ms)^```go\n(.*?)^```")

// A snippet with a package clause is compiled alone. The others of a page are one file.
func TestSnippetsCompile(t *testing.T) {
	files := map[string]string{}
	for name, text := range pages(t) {
		name, joined := strings.TrimSuffix(filepath.Base(name), ".md"), ""
		for i, m := range snippet.FindAllStringSubmatch(text, -1) {
			if strings.HasPrefix(m[1], "package ") {
				files[fmt.Sprint(name, "-", i)] = m[1]
			} else {
				joined += m[1]
			}
		}
		if joined != "" {
			files[name] = withImports(t, name, joined)
		}
	}
	if len(files) == 0 {
		t.Fatal("no snippets were found")
	}

	byModule := map[string]map[string]string{"..": {}, "../examples/brokered": {}, "../examples/routers": {}}
	for name, source := range files {
		switch {
		case strings.Contains(source, `"github.com/nats-io/`):
			byModule["../examples/brokered"][name] = source
		case strings.Contains(source, `"github.com/gin-gonic/`):
			byModule["../examples/routers"][name] = source
		default:
			byModule[".."][name] = source
		}
	}
	for dir, files := range byModule {
		build(t, dir, files)
	}
}

func withImports(t *testing.T, name, source string) string {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, "package snippet;"+source, 0)
	if err != nil {
		t.Error(err)
	}
	header := "package snippet;"
	for _, pkg := range importable {
		short := strings.TrimSuffix(path.Base(regexp.MustCompile(`/v\d+$`).ReplaceAllString(pkg, "")), ".go")
		for _, id := range file.Unresolved {
			if id.Name == short && !strings.Contains(header, `"`+pkg+`"`) {
				header += fmt.Sprintf("import %q;", pkg)
			}
		}
	}
	return header + source
}

// build compiles each file as a package of the module in dir, without writing there.
func build(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	if len(files) == 0 {
		return
	}
	scratch, replace := t.TempDir(), map[string]string{}
	write := func(name, text string) string {
		name = filepath.Join(scratch, name)
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	var packages []string
	for name, source := range files {
		replace["snippets/"+name+"/snippet.go"] = write(name+".go", source)
		packages = append(packages, "./snippets/"+name)
	}
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": replace})
	cmd := exec.Command("go", append([]string{"list", "-export", "-overlay", write("overlay.json", string(overlay))}, packages...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	code, punctuation := regexp.MustCompile("(?ms)^```.*?^```"), regexp.MustCompile(`[^\w -]`)
	all := pages(t)
	for name, text := range all {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := name
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(name), m[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			page, _ := os.ReadFile(target)
			if m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(page), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s: %s has no heading %q", name, target, m[2])
			}
		}
		if filepath.Dir(name) == "." && !strings.Contains(all[filepath.Join("..", "README.md")], "(docs/"+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}
