package proc

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	longestLine = 1 << 20 // a longer line is split
	keepHead    = 1 << 20
	keepTail    = 8 << 20
	lineCost    = 64 // what a Line takes beside its text
)

// ErrEnded is returned by Await when the output ended without the line.
var ErrEnded = errors.New("the process ended")

// Line is a line of output, without its line end.
type Line struct {
	N    int       // counts from 1; a gap shows where lines were dropped
	At   time.Time // when it was read
	Text string
}

// Output holds the first megabyte of what a process wrote, and the last eight.
type Output struct {
	mu         sync.Mutex
	grew       sync.Cond
	head, tail []Line
	size       int // of head and tail
	count      int
	ended      bool
}

func (o *Output) collect(r io.Reader) {
	lines := bufio.NewReaderSize(r, longestLine)
	for {
		text, _, err := lines.ReadLine()
		o.mu.Lock()
		if o.ended = err != nil; !o.ended {
			o.add(string(text))
		}
		o.mu.Unlock()
		o.grew.Broadcast()
		if err != nil {
			return
		}
	}
}

func (o *Output) add(text string) {
	o.count++
	line := Line{N: o.count, At: time.Now(), Text: text}
	if o.size += lineCost + len(text); o.size <= keepHead {
		o.head = append(o.head, line)
		return
	}
	o.tail = append(o.tail, line)
	for o.size > keepHead+keepTail {
		o.size -= lineCost + len(o.tail[0].Text)
		o.tail = o.tail[1:]
	}
}

// Lines returns the lines kept so far.
func (o *Output) Lines() []Line {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.after(0)
}

// after returns the kept lines that follow line n.
func (o *Output) after(n int) []Line {
	return slices.Concat(o.head[min(n, len(o.head)):], o.tail[max(0, len(o.tail)-(o.count-n)):])
}

// Text returns the lines kept so far as one text, with a mark where some were dropped.
func (o *Output) Text() string {
	var b strings.Builder
	last := 0
	for _, line := range o.Lines() {
		if line.N != last+1 {
			b.WriteString("[lines dropped]\n")
		}
		last = line.N
		b.WriteString(line.Text + "\n")
	}
	return b.String()
}

// Await returns the first line that matches, whether written already or yet to come.
func (o *Output) Await(c context.Context, match func(Line) bool) (Line, error) {
	defer context.AfterFunc(c, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.grew.Broadcast()
	})()
	for seen := 0; ; {
		o.mu.Lock()
		for o.count == seen && !o.ended && c.Err() == nil {
			o.grew.Wait()
		}
		lines, ended := o.after(seen), o.ended
		seen = o.count
		o.mu.Unlock()

		switch i := slices.IndexFunc(lines, match); {
		case i >= 0:
			return lines[i], nil
		case ended:
			return Line{}, ErrEnded
		case c.Err() != nil:
			return Line{}, context.Cause(c)
		}
	}
}
