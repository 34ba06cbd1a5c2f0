package chart

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// object is one Kubernetes object of the input.
type object struct {
	file, kind, namespace, name string
	root                        field
	err                         error // the first field read that had the wrong type
}

func (o *object) String() string {
	if o.namespace == "" {
		return o.kind + " " + o.name
	}
	return o.kind + " " + o.namespace + "/" + o.name
}

// field is a place in an object, whether or not anything is there. Reading it as
// the wrong type gives the zero value and sets the object's error.
type field struct {
	obj   *object
	path  string
	value any // as decoded from YAML or JSON
}

func (f field) exists() bool { return f.value != nil }

// filled is false also for {}, which is how charts switch a block off.
func (f field) filled() bool { return len(f.mapping()) > 0 }

func (f field) get(keys ...string) field {
	for _, key := range keys {
		f = field{f.obj, strings.TrimPrefix(f.path+"."+key, "."), f.mapping()[key]}
	}
	return f
}

func (f field) mapping() map[string]any {
	m, ok := asMapping(f.value)
	if !ok {
		f.want("a mapping")
	}
	return m
}

// asMapping reads keys such as 8080 as text, as Kubernetes does.
func asMapping(v any) (map[string]any, bool) {
	mixed, ok := v.(map[any]any)
	if !ok {
		m, ok := v.(map[string]any)
		return m, ok
	}
	m := make(map[string]any, len(mixed))
	for key, v := range mixed {
		m[fmt.Sprint(key)] = v
	}
	return m, true
}

// items are labelled in their paths by name, or else by position.
func (f field) items() []field {
	list, ok := f.value.([]any)
	if !ok {
		f.want("a list")
	}
	items := make([]field, len(list))
	for i, v := range list {
		m, _ := asMapping(v)
		name, _ := m["name"].(string)
		items[i] = field{f.obj, f.path + "[" + cmp.Or(name, strconv.Itoa(i)) + "]", v}
	}
	return items
}

func (f field) text() string {
	switch v := f.value.(type) {
	case string:
		return v
	case nil, []any, map[string]any, map[any]any:
		f.want("text")
		return ""
	default:
		return fmt.Sprint(v)
	}
}

func (f field) texts() []string {
	var texts []string
	for _, item := range f.items() {
		texts = append(texts, item.text())
	}
	return texts
}

// number reads a count or a number of seconds, which is never so large that sums overflow.
func (f field) number(absent int64) int64 {
	if !f.exists() {
		return absent
	}
	_, quoted := f.value.(string)
	n, err := strconv.ParseFloat(f.text(), 64)
	if quoted || err != nil || n != math.Trunc(n) || n < 0 || n > math.MaxInt32 {
		f.want(fmt.Sprintf("a whole number from 0 to %d, without quotes or a unit", math.MaxInt32))
		return absent
	}
	return int64(n)
}

func (f field) want(what string) {
	if f.exists() {
		f.refuse("want " + what)
	}
}

func (f field) refuse(why string) {
	if f.obj.err == nil {
		f.obj.err = fmt.Errorf("%q: %s: %s", f.obj.file, escape(f.obj.String()+": "+f.path), why)
	}
}

// escape keeps names from breaking a line or steering the terminal.
func escape(s string) string {
	quoted := strconv.QuoteToGraphic(s)
	return quoted[1 : len(quoted)-1]
}
