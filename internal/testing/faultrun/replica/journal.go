package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/testing/faultrun"
	"github.com/lastcall/lastcall/release/action"
)

var (
	taskJournal, actionJournal, saveJournal *os.File

	skew, _ = strconv.Atoi(os.Getenv("CLOCK_SKEW")) // seconds that a patched time.Now adds
)

func openJournals() {
	open := func(ending string) *os.File {
		f, err := os.OpenFile(*path+ending, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			log.Fatal(err)
		}
		return f
	}
	taskJournal, actionJournal, saveJournal = open(""), open(faultrun.ActionsFile), open(faultrun.SavesFile)
}

// note records the beginning of a run or, with an outcome, its end.
func note(c context.Context, outcome ctx.Outcome) {
	run, _ := ctx.RunOf(c)
	journal, name := taskJournal, run.Name
	if id := action.ID(c); id != "" {
		journal, name = actionJournal, id
	}
	appendLine(journal, faultrun.Entry{
		Task: name, Token: run.Token, Slot: store.At(run.Slot), Release: os.Getenv("LASTCALL_RELEASE"),
		At: trueTime(), Outcome: string(outcome),
	})
}

// save saves a checkpoint, and records how long that took.
func save(c context.Context, m mark) error {
	from := trueTime()
	err := action.Save(c, action.Progress{Done: int64(m.Step)}, m)
	appendLine(saveJournal, faultrun.Save{ID: action.ID(c), Token: m.Token, Span: faultrun.Span{From: from, To: trueTime()}})
	return err
}

// appendLine makes one write, so that a line is whole even after SIGKILL.
func appendLine(journal *os.File, v any) {
	if err := json.NewEncoder(journal).Encode(v); err != nil {
		log.Fatal(err)
	}
}

func trueTime() store.Time { return store.At(time.Now().Add(-time.Duration(skew) * time.Second)) }
