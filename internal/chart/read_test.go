package chart_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/lastcall/lastcall/internal/chart"
	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/shutdown"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	clean := string(must(os.ReadFile("testdata/web.yaml")))
	want := check(t, clean, chart.Options{})
	expect(t, want, "fail grace-period")
	if needs := want.Workloads[0].Timings[0].Needs; needs != 37 {
		t.Fatalf("needs %d s, want 37", needs)
	}

	config, deployment, _ := strings.Cut(clean, "---\n")
	toJSON := func(doc string) string {
		var v map[string]any
		if err := yaml.Unmarshal([]byte(doc), &v); err != nil {
			t.Fatal(err)
		}
		return string(must(json.MarshalIndent(v, "", "\t")))
	}
	a, b := toJSON(config), toJSON(deployment)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"Windows line ends":    crlf,
		"byte-order mark":      "\uFEFF" + clean,
		"marks after cat":      "\uFEFF" + config + "\uFEFF---\n\uFEFF" + deployment,
		"UTF-16":               must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"Latin-1 comment":      "# caf\xe9\n" + clean,
		"comments":             "# top\n" + config + "--- # next\n" + strings.Replace(deployment, ": 30\n", ": 30 # not 60\n", 1),
		"empty documents":      "---\n---\n# nothing\n---\n" + clean + "---\nnull\n...\n---\n{}\n---\n",
		"other documents":      "replicas: 3\n---\njust text\n---\n[1, 2]\n---\nkind: {a: b}\n---\n" + clean,
		"an old apiVersion":    strings.Replace(clean, "apps/v1", "extensions/v1beta1", 1),
		"a kind in lower case": strings.Replace(clean, "Deployment", "deployment", 1),
		"any order":            deployment + "---\n" + config,
		"a key twice":          strings.Replace(clean, "data:\n", "data:\n  LASTCALL_BUDGET: 1s\n", 1),
		"anchors and merges":   "x: &base {LASTCALL_BUDGET: 25s, LASTCALL_DRAIN: 9s}\n" + strings.Replace(clean, "LASTCALL_BUDGET: 25s", "<<: *base\n  LASTCALL_DRAIN: 3s", 1),
		"JSON stream":          "\uFEFF" + a + b,
		"JSON array":           "[" + a + "," + b + "]",
		"JSON documents":       a + "\n---\n" + b,
		"JSON escapes":         `{"note": "\ud83d\ude00 \/", "kind": "List", "items": [` + a + "," + b + "]}",
		"typed List":           a + `{"kind": "DeploymentList", "items": [` + strings.Replace(b, `"kind": "Deployment",`, "", 1) + "]}",
		"nested List":          strings.ReplaceAll("kind: List\nitems: ["+a+", {kind: List, items: ["+b+"]}]", "\t", " "),
	} {
		if got, err := try(t, text, chart.Options{}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestInputThatCannotBeChecked(t *testing.T) {
	aliases, doubling := "a0: &a0 [x, x, x, x]\n", []string{"V0=" + strings.Repeat("x", 100)}
	for i := range 40 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
		doubling = append(doubling, fmt.Sprintf("V%d=$(V%d)$(V%[2]d)", i+1, i))
	}
	for _, tc := range []struct{ text, want string }{
		{"", "no Deployment"},
		{configMap("a", ""), "no Deployment"},
		{app{kind: "Job"}.String(), "no Deployment"},
		{app{}.String() + "---\na: [\n", "stdin"},
		{"a:\n\tb: c", "line 2 is indented with a tab"},
		{"a:\u00a0b\nc: d", "line 1 has a no-break space"},
		{"// note\n{\n\"a\": 1\n}", "line 1 is a // comment"},
		{"```yaml\n" + app{}.String(), "Markdown fence"},
		{"kind: Deployment\nmetadata:\n  name: {{ .Release.Name }}\n", "looks like a template"},
		{"{kind: Deployment, metadata: {name: web}}", "spec.template.spec.containers"},
		{app{pod: "terminationGracePeriodSeconds: 60s"}.String(), "terminationGracePeriodSeconds: want a whole number"},
		{app{pod: "terminationGracePeriodSeconds: '60'"}.String(), "without quotes"},
		{app{pod: "terminationGracePeriodSeconds: 1e30"}.String(), "want a whole number"},
		{app{container: "env: {LASTCALL_BUDGET: 1m}"}.String(), "containers[app].env: want a list"},
		{app{container: "env: [LASTCALL_BUDGET=1m]"}.String(), "env[0]: want a mapping"},
		{app{spec: "strategy: {rollingUpdate: {maxSurge: half}}"}.String(), "percentage"},
		{app{meta: `name: "a\e[2J"`, container: "env: 1"}.String(), `Deployment a\x1b[2J`},
		{app{container: env(doubling...)}.String(), "more than 64 MiB"},
		{aliases, "alias"},
		{strings.Repeat("[", 1e5), "depth"},
	} {
		if _, err := try(t, tc.text, chart.Options{}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%.80q: got %v, want an error with %q", tc.text, err, tc.want)
		}
	}
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(" ", min(len(p), 1<<16))), nil
}

func TestEndlessInputIsRefused(t *testing.T) {
	t.Parallel()
	_, err := chart.Check(t.Context(), []string{"-"}, chart.Options{Defaults: shutdown.DefaultSettings(), Stdin: spaces{}})
	if err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("got %v", err)
	}
}

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestFolder(t *testing.T) {
	web := app{container: "envFrom: [{configMapRef: {name: c}}]"}.String()
	dir := folder(t, map[string]string{
		"dev/web.yml": web, "dev/config.YAML": configMap("c", "LASTCALL_BUDGET: 1s"),
		"prod/web.yaml": web, "prod/config.json": `{"kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"LASTCALL_BUDGET": "1m"}}`,
		"README.md": "{", ".git/x.yaml": "{", "prod/._web.yaml": "{",
	})
	r := must(chart.Check(t.Context(), []string{dir}, chart.Options{Defaults: shutdown.DefaultSettings()}))
	expect(t, r, "fail grace-period")
	if got, want := r.Workloads[1].Findings[0].File, filepath.Join(dir, "prod/web.yaml"); got != want {
		t.Errorf("file %s, want %s", got, want)
	}
	two := []string{filepath.Join(dir, "prod/web.yaml"), filepath.Join(dir, "dev/config.YAML")}
	expect(t, must(chart.Check(t.Context(), two, chart.Options{Defaults: shutdown.DefaultSettings()})))

	for want, tc := range map[string]struct {
		path string
		set  []string
	}{
		"kubectl kustomize": {path: folder(t, map[string]string{"kustomization.yaml": "", "web.yaml": web})},
		"need a Helm chart": {dir, []string{"a=b"}},
		"absent":            {path: filepath.Join(dir, "absent")},
	} {
		if _, err := chart.Check(t.Context(), []string{tc.path}, chart.Options{Defaults: shutdown.DefaultSettings(), Set: tc.set}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestHelm(t *testing.T) {
	helm := need.Program(t, "helm")
	t.Parallel()
	dir := folder(t, map[string]string{
		"my chart/Chart.yaml":         "{apiVersion: v2, name: c, version: 1.0.0}",
		"my chart/values.yaml":        "budget: 20s",
		"my chart/templates/web.yaml": app{meta: "namespace: {{ .Release.Namespace }} ", container: env("LASTCALL_BUDGET={{ .Values.budget }}")}.String(),
		"long.yaml":                   "budget: 1m",
	})
	path, long := filepath.Join(dir, "my chart"), []string{filepath.Join(dir, "long.yaml")}
	run := func(path string, o chart.Options) (chart.Report, error) {
		o.Defaults = shutdown.DefaultSettings()
		return chart.Check(t.Context(), []string{path}, o)
	}

	r := must(run(path, chart.Options{Values: long, Namespace: "prod"}))
	expect(t, r, "fail grace-period")
	if f := r.Workloads[0].Findings[0]; f.File != filepath.Join(path, "templates/web.yaml") || f.Object != "Deployment prod/web" {
		t.Errorf("got %+v", f)
	}
	if out, err := exec.Command(helm, "package", path, "--destination", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, path := range []string{dir, filepath.Join(path, "Chart.yaml"), filepath.Join(dir, "c-1.0.0.tgz")} {
		expect(t, must(run(path, chart.Options{Values: long, Set: []string{"budget=5s"}})))
	}
	if _, err := run(path, chart.Options{Values: []string{"absent.yaml"}}); err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("want helm's own words, got %v", err)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(string(must(os.ReadFile("testdata/web.yaml"))))
	f.Add(app{kind: "Rollout", spec: "workloadRef: {kind: Rollout, name: web}", container: env("A=$(B)")}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := try(t, text, chart.Options{}); err == nil && len(r.Workloads) == 0 {
			t.Errorf("a verdict on nothing: %+v", r)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	one := string(must(os.ReadFile("testdata/web.yaml")))
	for _, n := range []int{100, 1000, 10000} {
		var manifest strings.Builder
		for i := range n {
			manifest.WriteString(strings.ReplaceAll(one, "web", fmt.Sprint("web-", i)) + "---\n")
		}
		b.Run(fmt.Sprint("workloads=", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if r := check(b, manifest.String(), chart.Options{}); len(r.Workloads) != n || r.Workloads[n-1].Timings[0].Needs != 37 {
					b.Fatal("wrong result")
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/workload")
		})
	}
}
