package periodic

import (
	"testing"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/release"
	"github.com/lastcall/lastcall/shutdown"
)

func TestOnlyATaskWithAnotherLoggerPaysForIt(t *testing.T) {
	log := zap.NewNop()
	s := newScheduler(shutdown.New(shutdown.DefaultSettings(), log), log, new(release.State), nil, nil)
	if same, other := s.withLogger(log, nil), s.withLogger(log.Named("billing"), nil); len(same) != 0 || len(other) != 1 {
		t.Errorf("%d options for the scheduler's logger, and %d for another", len(same), len(other))
	}
}
