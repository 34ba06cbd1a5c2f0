package action

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxSize is the limit, in bytes of JSON, of an input, a checkpoint and a result.
const MaxSize = 1 << 20

// encode refuses a value that would not come back from the store as it went in.
func encode[T any](what string, v T) (string, error) {
	b, err := marshal(v)
	switch {
	case err != nil:
		return "", fmt.Errorf("the %s is %w as JSON: %w", what, ErrInvalid, err)
	case len(b) > MaxSize:
		return "", refusal{fmt.Errorf("the %s is %w: %d bytes of JSON, and the limit is %d", what, ErrTooLarge, len(b), MaxSize)}
	case !utf8.Valid(b) || replaced[T](b):
		return "", refusal{fmt.Errorf("the %s is %w: it has text that is not UTF-8", what, ErrInvalid)}
	}
	return string(b), nil
}

func marshal[T any](v T) ([]byte, error) {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	err := enc.Encode(&v)
	return bytes.TrimSpace(b.Bytes()), err
}

// replaced reports whether the encoder wrote \ufffd for bytes that are not UTF-8.
// It writes the real character as it is, so only such escapes vanish in a round trip.
func replaced[T any](b []byte) bool {
	escape := []byte(`\ufffd`)
	return bytes.Contains(b, escape) && bytes.Count(roundTrip[T](b), escape) < bytes.Count(b, escape)
}

// roundTrip returns b as it is after a round trip through a T, or else b.
func roundTrip[T any](b []byte) []byte {
	if v, err := decode[T]("", string(b)); err == nil {
		if out, err := marshal(v); err == nil {
			return out
		}
	}
	return b
}

// decode gives a number in an interface as a json.Number, which loses no digits.
func decode[T any](what, text string) (v T, err error) {
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	if err := dec.Decode(&v); err != nil {
		return v, fmt.Errorf("decode the %s as %v: %w", what, reflect.TypeFor[T](), err)
	}
	return v, nil
}

// sameInput compares by meaning: as this release would read both, and whatever
// the order of keys or the spelling of strings and numbers.
func sameInput[In any](a, b string) bool {
	meaning := func(text string) any {
		v, _ := decode[any]("", string(roundTrip[In]([]byte(text))))
		return normal(v)
	}
	return a == b || reflect.DeepEqual(meaning(a), meaning(b))
}

func normal(v any) any {
	switch v := v.(type) {
	case map[string]any:
		for key, e := range v {
			v[key] = normal(e)
		}
	case []any:
		for i, e := range v {
			v[i] = normal(e)
		}
	case json.Number:
		return normalNumber(v)
	}
	return v
}

// normalNumber spells 1.50 and 15e-1 alike, without rounding or computing either.
func normalNumber(n json.Number) json.Number {
	mantissa, power, scaled := strings.Cut(strings.ToLower(string(n)), "e")
	exponent, err := strconv.ParseInt(power, 10, 32)
	if scaled && err != nil {
		return n
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	all := strings.TrimLeft(whole+fraction, "-0")
	digits := strings.TrimRight(all, "0")
	if digits == "" {
		return "0"
	}
	exponent += int64(len(all) - len(digits) - len(fraction))
	if n[0] == '-' {
		digits = "-" + digits
	}
	return json.Number(digits + "e" + strconv.FormatInt(exponent, 10))
}

// raw gives stored text as JSON: as a string, if it was damaged.
func raw(text string) json.RawMessage {
	b := []byte(text)
	if len(b) > 0 && !json.Valid(b) {
		b, _ = marshal(text)
	}
	return b
}
