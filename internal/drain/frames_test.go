package drain

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheGoAwayFallsBetweenFramesHoweverWritesAreCut(t *testing.T) { synctest.Test(t, cutAtRandom) }

func cutAtRandom(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all []byte
		var places []int // where it may go
		for range 1 + random.IntN(8) {
			kind, parts := []byte{frameData, frameHeaders, frameSettings}[random.IntN(3)], 1
			if kind == frameHeaders {
				parts += random.IntN(3)
			}
			for ; parts > 0; parts, kind = parts-1, frameContinuation {
				size, flags := random.IntN(2)*random.IntN(600), byte(0)
				if parts == 1 && (kind == frameHeaders || kind == frameContinuation) {
					flags = flagEndHeaders
				}
				all = append(append(all, 0, byte(size>>8), byte(size), kind, flags, 0, 0, 0, 1), make([]byte, size)...)
			}
			places = append(places, len(all))
		}

		var got bytes.Buffer
		f := (&conn{server: New(new(http.Server), time.Second)}).speakHTTP2(&got, false)
		wantedAt := -1
		for sent := 0; sent < len(all); {
			if wantedAt < 0 && (random.IntN(4) == 0 || sent >= len(all)/2) {
				wantedAt = sent
				f.wanted.Store(true)
			}
			piece := all[sent:min(len(all), sent+1+random.IntN(40))]
			if n, err := f.Write(piece); n != len(piece) || err != nil {
				t.Fatalf("seed %d: wrote %d of %d: %v", seed, n, len(piece), err)
			}
			sent += len(piece)
		}
		want := all
		for _, at := range places {
			if wantedAt >= 0 && at > wantedAt {
				want = bytes.Join([][]byte{all[:at], all[at:]}, firstGoAway)
				break
			}
		}
		if !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("seed %d: wanted at %d, it is at %d, and frames end at %v", seed, wantedAt, bytes.Index(got.Bytes(), firstGoAway), places)
		}
	}
}
