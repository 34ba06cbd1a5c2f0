package chart

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFile bounds one file, standard input, or one rendered template.
const maxFile = 64 << 20

// input is every object read.
type input struct {
	Options
	objects  []*object
	index    map[reference]*object // nil where several differ
	rendered bool                  // a chart was among the paths
	expanded int64                 // bytes put in place of $(NAME)
}

// reference names an object within a scope: a file, a folder, or "" for the whole input.
type reference struct{ scope, kind, namespace, name string }

func (in *input) read(c context.Context, paths []string) error {
	for _, path := range paths {
		if err := in.readPath(c, path); err != nil {
			return err
		}
	}
	if !in.rendered && len(in.Values)+len(in.Set) > 0 {
		return errors.New("--values and --set need a Helm chart: a folder with Chart.yaml, or a .tgz")
	}
	return nil
}

func (in *input) readPath(c context.Context, path string) error {
	if path == "-" && in.Stdin != nil {
		return in.readStream("stdin", in.Stdin)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return in.readFolder(c, path)
	case filepath.Base(path) == "Chart.yaml":
		return in.render(c, filepath.Dir(path))
	case strings.HasSuffix(path, ".tgz"):
		return in.render(c, path)
	}
	return in.readFile(path)
}

func (in *input) readFolder(c context.Context, root string) error {
	// The separator makes the walk enter a root that is a symbolic link.
	root += string(filepath.Separator)
	return filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err := cmp.Or(err, c.Err()); err != nil {
			return err
		}
		holds := func(name string) bool {
			_, err := os.Stat(filepath.Join(path, name))
			return err == nil
		}
		hidden := path != root && strings.HasPrefix(d.Name(), ".")
		switch {
		case !d.IsDir():
			if !hidden && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
				return in.readFile(path)
			}
		case hidden:
			return fs.SkipDir
		case holds("Chart.yaml"):
			return cmp.Or(in.render(c, filepath.Clean(path)), fs.SkipDir)
		case holds("kustomization.yaml") || holds("kustomization.yml"):
			return fmt.Errorf("%[1]q is a kustomization; run: kubectl kustomize %[1]q | lastcall chart check -", filepath.Clean(path))
		}
		return nil
	})
}

func (in *input) readFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return in.readStream(path, f)
}

// render reads what helm makes of a chart, and credits each object to its template.
func (in *input) render(c context.Context, chart string) error {
	in.rendered = true
	args := []string{"template", "--namespace=" + cmp.Or(in.Namespace, "default")}
	for _, file := range in.Values {
		args = append(args, "--values="+file)
	}
	for _, value := range in.Set {
		args = append(args, "--set="+value)
	}
	var stderr bytes.Buffer
	helm := exec.CommandContext(c, "helm", append(args, "--", chart)...)
	helm.Stdin, helm.Stderr = in.Stdin, &stderr // for --values -
	out, err := helm.Output()
	if err != nil {
		return fmt.Errorf("rendering %q with helm: %w", chart, errors.Join(err, errors.New(strings.TrimSpace(stderr.String()))))
	}
	for part := range strings.SplitSeq("\n"+string(out), "\n---\n# Source: ") {
		source, text, _ := strings.Cut(part, "\n")
		_, template, _ := strings.Cut(source, "/") // after the chart's name
		if err := in.readStream(filepath.Join(chart, template), strings.NewReader(text)); err != nil {
			return err
		}
	}
	return nil
}

func (in *input) readStream(file string, r io.Reader) error {
	docs, err := decode(r)
	if err != nil {
		return fmt.Errorf("reading %q: %w", file, err)
	}
	in.add(file, docs, "")
	return nil
}

// decode reads a stream of JSON values or YAML documents.
func decode(r io.Reader) ([]any, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFile {
		return nil, fmt.Errorf("larger than %d MiB", maxFile>>20)
	}
	data = bytes.ReplaceAll(data, []byte("\n\uFEFF"), []byte("\n")) // files joined by cat

	// YAML has neither JSON's surrogate pairs nor its streams without separators.
	if docs, err := decodeAll(json.NewDecoder(bytes.NewReader(data)).Decode); err == nil {
		return docs, nil
	}
	// Of a key given twice, helm and kubectl keep the last.
	loader, err := yaml.NewLoader(bytes.NewReader(data), yaml.WithUniqueKeys(false))
	if err != nil {
		return nil, err
	}
	docs, err := decodeAll(loader.Load)
	if e, ok := errors.AsType[*yaml.LoadError](err); ok {
		err = fmt.Errorf("line %d: %s%s", e.Mark.Line, e.Message, likelyCause(data, e.Mark.Line))
	}
	return docs, err
}

// likelyCause names what is hard to see in or just above the line of a syntax error.
func likelyCause(data []byte, errorLine int) string {
	n := 0
	for line := range strings.Lines(string(data)) {
		switch n++; {
		case n < errorLine-2 || n > errorLine:
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf(" (line %d is indented with a tab; YAML needs spaces)", n)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf(" (line %d has a no-break space; YAML needs an ordinary one)", n)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", n)
		case strings.HasPrefix(strings.TrimSpace(line), "//"):
			return fmt.Sprintf(" (line %d is a // comment, which neither JSON nor YAML has)", n)
		case strings.Contains(line, "{{"):
			return fmt.Sprintf(" (line %d looks like a template; pass the folder that has Chart.yaml)", n)
		}
	}
	return ""
}

func decodeAll(next func(any) error) (docs []any, err error) {
	for {
		var doc any
		if err := next(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
}

// add keeps the objects in a document. The items of a DeploymentList need not state their kind.
func (in *input) add(file string, doc any, kind string) {
	if list, ok := doc.([]any); ok {
		for _, item := range list {
			in.add(file, item, kind)
		}
		return
	}
	m, _ := asMapping(doc)
	if own, ok := m["kind"].(string); ok {
		kind = own
	}
	if itemKind, ok := strings.CutSuffix(kind, "List"); ok {
		in.add(file, m["items"], itemKind)
		return
	}
	version, _ := m["apiVersion"].(string)
	group, _, _ := strings.Cut(version, "/")
	namesake := strings.Contains(group, ".") && group != "argoproj.io" // only custom groups have a dot
	known := slices.IndexFunc(kinds, func(k string) bool { return strings.EqualFold(k, strings.TrimSpace(kind)) })
	if m == nil || known < 0 || namesake {
		return
	}

	kind = kinds[known]
	o := &object{file: file, kind: kind}
	o.root = field{obj: o, value: m}
	o.namespace = o.root.get("metadata", "namespace").text()
	o.name = cmp.Or(o.root.get("metadata", "name").text(), o.root.get("metadata", "generateName").text())
	in.objects = append(in.objects, o)

	name := o.name
	if kind == autoscaler { // found by what it scales
		target := o.root.get("spec", "scaleTargetRef")
		name = target.get("kind").text() + "/" + target.get("name").text()
	}
	for _, ref := range in.references(o, kind, name) {
		if other, taken := in.index[ref]; !taken {
			in.index[ref] = o
		} else if other != nil && !reflect.DeepEqual(other.root.value, o.root.value) {
			in.index[ref] = nil
		}
	}
}

const autoscaler = "HorizontalPodAutoscaler"

// kinds are the workloads, and what they can refer to.
var kinds = []string{
	"Deployment", "StatefulSet", "DaemonSet", "Pod", "Job", "CronJob", "Rollout",
	"ReplicaSet", "PodTemplate", "ConfigMap", "Secret", autoscaler,
}

// notFound follows the name of an object that lookup did not find.
const notFound = ", which the input lacks in this namespace, or holds in several versions"

// lookup finds the object that from refers to, or nil. The nearest wins, so that
// a folder for each environment can use the same names.
func (in *input) lookup(from *object, kind, name string) *object {
	for _, ref := range in.references(from, kind, name) {
		if o, ok := in.index[ref]; ok {
			return o
		}
	}
	return nil
}

func (in *input) references(from *object, kind, name string) [3]reference {
	namespace := cmp.Or(from.namespace, in.Namespace, "default")
	return [3]reference{
		{from.file, kind, namespace, name},
		{filepath.Dir(from.file), kind, namespace, name},
		{"", kind, namespace, name},
	}
}
