package action

import (
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"
)

func TestNumbersAreComparedExactly(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	number := func() string {
		return pick("", "-") + pick("0", "1", "10", "9007199254740992", "9007199254740993") + pick("", ".0", ".01", ".10") + pick("", "e1", "E+2", "e-1")
	}
	for range 20_000 {
		a, b := number(), number()
		x, _ := new(big.Rat).SetString(a)
		y, _ := new(big.Rat).SetString(b)
		if same := sameInput[json.RawMessage](a, b); same != (x.Cmp(y) == 0) {
			t.Fatalf("%s and %s: %v", a, b, same)
		}
	}
}

func TestAnAddedFieldIsNoConflict(t *testing.T) {
	type order struct{ Item, Note string }
	if !sameInput[order](`{"Item":"tea"}`, `{"Item":"tea","Note":""}`) || sameInput[order](`{"Item":"tea"}`, `{"Item":"tea","Note":"hot"}`) {
		t.Error("an earlier release's input is not read as this one's")
	}
}

func TestOnlyReplacedTextIsRefused(t *testing.T) {
	type input struct {
		Text string
		Raw  json.RawMessage
	}
	escape := json.RawMessage(`"\ufffd"`)
	for in, valid := range map[*input]bool{{"a", escape}: true, {"\xff", escape}: false, {"", json.RawMessage("\"\xff\"")}: false} {
		if _, err := encode("input", *in); (err == nil) != valid {
			t.Errorf("%q: %v", *in, err)
		}
	}
}

func TestBackoff(t *testing.T) {
	for attempt, want := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 9: 256 * time.Second, 1 << 30: time.Hour} {
		if got := defaults.wait(attempt); got < want || got > want+want/10 {
			t.Errorf("attempt %d waits %v", attempt, got)
		}
	}
}
