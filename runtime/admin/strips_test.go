package admin

import (
	"fmt"
	"testing"

	"github.com/lastcall/lastcall/periodic"
)

func TestStripsStayBoundedAsTasksComeAndGo(t *testing.T) {
	live := []periodic.Status{{Name: "steady", Runs: 100}, {}}
	s := &strips{tasks: func() []periodic.Status { return live }, byTask: map[string][]mark{}}
	for range 100 {
		s.add("steady", mark{})
	}
	for i := range 10_000 {
		live[1].Name = fmt.Sprint("passing-", i)
		s.add(live[1].Name, mark{})
		if len(s.byTask) > 2*len(live)+sweepSlack || s.byTask[live[1].Name] == nil {
			t.Fatalf("after %d tasks there are %d strips, and the newest is %v", i, len(s.byTask), s.byTask[live[1].Name])
		}
	}
	if runs, room := len(s.of(&live[0])), cap(s.byTask["steady"]); runs != stripLength || room != stripLength {
		t.Errorf("the steady task has %d runs in room for %d", runs, room)
	}
}
