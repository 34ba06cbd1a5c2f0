package drill

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/proc"
	"github.com/lastcall/lastcall/shutdown"
)

// Summary is the last log line of a lastcall service.
type Summary struct {
	Msg        string                `json:"msg"` // "shutdown complete" or "shutdown incomplete"
	ExitCode   int                   `json:"exit_code"`
	Cause      string                `json:"cause"`
	Stages     map[string]string     `json:"stages"` // how long each took, such as "1.5s"
	Requests   int                   `json:"requests"`
	Runs       int                   `json:"runs"`
	Cancelled  int                   `json:"cancelled"`
	Unfinished []shutdown.Unfinished `json:"unfinished,omitempty"`
	Abandoned  []shutdown.Unfinished `json:"abandoned,omitempty"`
}

// FindSummary looks for the summary in a service's output, in either log format.
func FindSummary(output string) (Summary, bool) {
	for _, text := range slices.Backward(strings.Split(output, "\n")) {
		if !strings.Contains(text, `"exit_code"`) {
			continue
		}
		msg, fields := proc.Line{Text: text}.Entry()
		s := Summary{Msg: msg}
		if (msg == "shutdown complete" || msg == "shutdown incomplete") && json.Unmarshal(fields, &s) == nil {
			return s, true
		}
	}
	return Summary{}, false
}
