package proc

import (
	"encoding/json"
	"strings"
)

// Entry reads the line as zap writes it, in JSON or in console form, and returns
// its message and its fields as a JSON object. Any other line is all message.
func (l Line) Entry() (msg string, fields []byte) {
	var entry struct{ Msg string }
	if strings.HasPrefix(l.Text, "{") && json.Unmarshal([]byte(l.Text), &entry) == nil {
		return entry.Msg, []byte(l.Text)
	}
	// The console form is time, level, perhaps a name and a caller, message, and perhaps fields.
	columns := strings.Split(l.Text, "\t")
	last := columns[len(columns)-1]
	switch {
	case len(columns) < 3:
		return l.Text, []byte("{}")
	case strings.HasPrefix(last, "{") && json.Valid([]byte(last)):
		return columns[len(columns)-2], []byte(last)
	default:
		return last, []byte("{}")
	}
}
