package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/internal/vet"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func vetModule(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	const loop = "package loop\nimport \"time\"\nfunc init() { go func() {\nfor range time.Tick(time.Minute) {}\n}()}"
	err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":            {Data: []byte("module example.com/m\ngo 1.26")},
		"clean.go":          {Data: []byte("package m")},
		"loop/loop.go":      {Data: []byte(loop)},
		"loop/loop_test.go": {Data: []byte(loop)},
		"broken/broken.go":  {Data: []byte("package broken\nvar _ = missing")},
		"task/task.go":      {Data: []byte("package task\nimport \"context\"\nfunc Run(context.Context) { go println() }")},
		"rpc/rpc.go": {Data: []byte(`package rpc
			import ("context"; "example.com/m/task")
			type UnimplementedShopServer interface{ Buy(context.Context) }
			type shop struct{ UnimplementedShopServer }
			func (shop) Buy(c context.Context) { task.Run(c) }`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestVet(t *testing.T) {
	t.Parallel()
	in := "--dir=" + vetModule(t)
	expectCLI(t, 0, `^PASS  packages: 1, findings: 0\n$`, "vet", in)
	expectCLI(t, 0, `"findings": \[\]`, "vet", in, "--json")
	expectCLI(t, 1, `^loop.loop.go:4:1: loop: .*\n    fix: .*Every\(time.Minute\).*\n\nFAIL  packages: 1, findings: 1\n$`, "vet", in, "./loop")
	expectCLI(t, 2, `does not load or compile.*\n.*undefined: missing`, "vet", in, "./broken")
	expectCLI(t, 2, `unknown flag`, "vet", in, "--fix")
	expectCLI(t, 2, `absent is not a folder`, "vet", in+"/absent")

	var report vet.Report
	out := expectCLI(t, 1, `"rule": "loop"`, "vet", in, "--json", "./loop")
	if err := json.Unmarshal([]byte(out), &report); err != nil || report.OK || report.Findings[0].Line != 4 {
		t.Errorf("%v in:\n%s", err, out)
	}
}

func TestCalledByGoVet(t *testing.T) {
	config := string(os.PathSeparator) + "vet.cfg"
	for args, want := range map[string]bool{
		"-V=full": true, "-flags": true, config: true, "-json " + config: true,
		"": false, "--json": false, "vet ./...": false, "chart check " + config: false,
	} {
		if calledByGoVet(strings.Fields(args)) != want {
			t.Errorf("%q: want %t", args, want)
		}
	}
}

func TestAsVetTool(t *testing.T) {
	need.Long(t)
	cmd := exec.CommandContext(t.Context(), "go", "vet", "-vettool="+runtimetest.Build(t, "."), "./loop", "./rpc")
	cmd.Dir = vetModule(t)
	out, err := cmd.CombinedOutput()
	text := string(out)
	if err == nil || !strings.Contains(text, "loop.go:4:1: loop: ") || !strings.Contains(text, "(at task/task.go:3)") || strings.Contains(text, "loop_test.go") {
		t.Errorf("%v, with:\n%s", err, out)
	}
}
