package periodic

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestEveryFiresAtMultiplesSinceTheEpoch(t *testing.T) {
	nanos := func(t time.Time) *big.Int {
		n := new(big.Int).Mul(big.NewInt(t.Unix()), big.NewInt(1e9))
		return n.Add(n, big.NewInt(int64(t.Nanosecond())))
	}
	r := rand.New(rand.NewPCG(1, 2))
	intervals := []time.Duration{time.Millisecond, 500 * time.Millisecond, 7 * time.Second, 7 * 24 * time.Hour, 1234567891, math.MaxInt64}
	for range 20_000 {
		d := intervals[r.IntN(len(intervals))]
		at := time.Unix(r.Int64N(3e10)-1e10, r.Int64N(1e9)) // the years 1653 to 2603
		step := big.NewInt(int64(d))
		want := new(big.Int).Div(nanos(at), step)
		want.Mul(want, step)
		for range 2 { // the second time from a slot
			want.Add(want, step)
			next := Every(d).Next(at)
			if nanos(next).Cmp(want) != 0 {
				t.Fatalf("Every(%v) after %v: got %v ns, want %v", d, at, nanos(next), want)
			}
			at = next
		}
	}
}

func TestEverySlotsCompareByTheWallClock(t *testing.T) {
	if slot := Every(time.Hour).Next(time.Now()); strings.Contains(slot.String(), "m=") {
		t.Errorf("%v has a monotonic reading", slot)
	}
}

func TestDelayCountsFromItsArgument(t *testing.T) {
	at := time.Unix(100, 7)
	if got := Delay(time.Second).Next(at); !got.Equal(time.Unix(101, 7)) {
		t.Errorf("got %v", got)
	}
}

func TestBadSchedulesFailTheRegistration(t *testing.T) {
	for want, s := range map[string]Schedule{
		"schedule is nil": nil,
		`schedule "@every 0s": interval: 0s is below the minimum of 1ms`:       Every(0),
		`schedule "@every -1h": interval: -1h0m0s is below the minimum of 1ms`: Every(-time.Hour),
		`schedule "@delay 500ns": interval: 500ns is below the minimum of 1ms`: Delay(500),
		`schedule "61 * * * *": minute: "61" is not a number from 0 to 59`:     Cron("61 * * * *"),
	} {
		if _, err := prepare(s, nil); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
		if s != nil && !s.Next(time.Now()).IsZero() {
			t.Errorf("%s fires", s)
		}
	}
}
