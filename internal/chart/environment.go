package chart

import (
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// variable is what the input says about one environment variable.
type variable struct {
	value   string
	at      field  // where it is set; the zero field if it is not
	unknown string // why the value is unknown
	maybeIn string // the absent envFrom source that alone makes it unknown
	missing string // why the container cannot start
	secret  bool   // never to be printed
}

// source is a ConfigMap or Secret that a container refers to.
type source struct {
	ref        field
	kind, name string
	obj        *object // nil if the input does not settle it
	prefix     string
}

// environment resolves a container's variables as the kubelet does: env wins over
// envFrom, and within each the later entry wins.
type environment struct {
	env     map[string]variable
	envFrom []source
	given   map[string]string // by the user, for what is unknown
}

func (k *container) readEnv() {
	k.env = environment{env: map[string]variable{}, given: k.in.Env}
	for _, from := range k.spec.get("envFrom").items() {
		if s, ok := k.source(from, "configMapRef", "secretRef"); ok && (s.obj != nil || !slices.Contains(k.in.IgnoreEnvFrom, s.name)) {
			s.prefix = from.get("prefix").text()
			k.env.envFrom = append(k.env.envFrom, s)
		}
	}
	for _, entry := range k.spec.get("env").items() {
		if v, set := k.resolve(entry); set {
			k.env.env[entry.get("name").text()] = v
		}
	}
}

func (k *container) source(f field, configMapKey, secretKey string) (source, bool) {
	s := source{ref: f.get(configMapKey), kind: "ConfigMap"}
	if !s.ref.exists() {
		s = source{ref: f.get(secretKey), kind: "Secret"}
	}
	s.name = s.ref.get("name").text()
	s.obj = k.in.lookup(k.root.obj, s.kind, s.name)
	return s, s.ref.exists()
}

var podMetadata = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.+)'\]$`)

// resolve gives the value of an entry of env, which an optional reference may leave unset.
func (k *container) resolve(entry field) (v variable, set bool) {
	from := entry.get("valueFrom")
	if text := entry.get("value").text(); text != "" || !from.filled() {
		return k.expand(text, entry), true
	}
	if s, ok := k.source(from, "configMapKeyRef", "secretKeyRef"); ok {
		if s.obj == nil {
			return variable{at: entry, unknown: "comes from " + s.absent()}, true
		}
		key := s.ref.get("key").text()
		if v, ok := s.read(key); ok {
			return v, true
		}
		missing := fmt.Sprintf("%s has no key %s", s.obj, key)
		return variable{at: entry, missing: missing}, s.ref.get("optional").text() != "true"
	}
	if m := podMetadata.FindStringSubmatch(from.get("fieldRef", "fieldPath").text()); m != nil {
		if f := k.template.get("metadata", m[1], m[2]); f.exists() {
			return variable{value: f.text(), at: f}, true
		}
	}
	return variable{at: entry, unknown: "is filled in when the pod starts"}, true
}

var expansion = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) that is set so far, and leaves the others as they are.
func (k *container) expand(text string, at field) variable {
	v := variable{at: at}
	v.value = expansion.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		part := k.env.lookup(match[2 : len(match)-1])
		if part.at.obj == nil {
			return match
		}
		if k.in.expanded += int64(len(part.value)); k.in.expanded > maxFile {
			at.refuse(fmt.Sprintf("the input's variables expand to more than %d MiB", maxFile>>20))
			return ""
		}
		if part.unknown != "" || part.missing != "" {
			v.unknown = "depends on " + match + ", which the input does not resolve"
		}
		v.secret = v.secret || part.secret
		return part.value
	})
	return v
}

func (e environment) lookup(name string) variable {
	v, ok := e.env[name]
	if !ok {
		v = e.inherit(name)
	}
	if value, ok := e.given[name]; ok && v.unknown != "" {
		return variable{value: value, at: v.at}
	}
	return v
}

// inherit looks in envFrom. A value that an absent source might override is kept.
func (e environment) inherit(name string) (v variable) {
	var absent *source
	for _, s := range slices.Backward(e.envFrom) {
		key, ok := strings.CutPrefix(name, s.prefix)
		if !ok {
			continue
		}
		if s.obj == nil {
			absent = &s
		} else if v, ok = s.read(key); ok {
			break
		}
	}
	if absent != nil {
		v.unknown, v.maybeIn = "may come from "+absent.absent(), absent.name
		if v.at.obj == nil {
			v.at = absent.ref
		}
	}
	return v
}

// names lists the variables that the input shows, and the prefix of each envFrom source.
func (e environment) names() []string {
	names := slices.Collect(maps.Keys(e.env))
	for _, s := range e.envFrom {
		names = append(names, s.prefix)
		if s.obj != nil {
			for _, section := range []string{"data", "stringData"} {
				for key := range s.obj.root.get(section).mapping() {
					names = append(names, s.prefix+key)
				}
			}
		}
	}
	slices.Sort(names)
	return names
}

func (e environment) setsLastcall() bool {
	return slices.ContainsFunc(e.names(), func(name string) bool { return strings.HasPrefix(name, "LASTCALL_") })
}

func (s source) read(key string) (variable, bool) {
	for _, section := range []string{"stringData", "data"} {
		data := s.obj.root.get(section)
		if _, ok := data.mapping()[key]; !ok {
			continue
		}
		v := variable{at: data.get(key), secret: s.kind == "Secret"}
		v.value = v.at.text()
		if v.secret && section == "data" {
			decoded, err := base64.StdEncoding.DecodeString(v.value)
			if err != nil {
				v.at.want("base64")
			}
			v.value = string(decoded)
		}
		return v, true
	}
	return variable{}, false
}

func (s source) absent() string {
	return s.kind + " " + s.name + notFound
}
