// Command bluegreen starts two releases of two replicas each, promotes one after
// the other, kills the replica that holds the task, and shows who ran what.
//
//	go run ./examples/bluegreen [POSTGRES_URL]
//
// The service is in service.go. This file plays Kubernetes and the operator, who
// would use `lastcall promote` and `lastcall status`.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/internal/store"
	"github.com/lastcall/lastcall/internal/store/pgdb"
	"github.com/lastcall/lastcall/internal/store/sqlitedb"
)

func main() {
	if address := os.Getenv("BLUEGREEN_REPLICA_OF"); address != "" {
		serve(address)
	}
	c, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := show(c, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bluegreen:", err)
		os.Exit(1)
	}
}

type demo struct {
	db       store.DB
	service  string
	replicas map[string]*exec.Cmd // by name
}

func show(c context.Context, args []string) error {
	c, cancel := context.WithTimeout(c, 2*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "bluegreen")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	address, open := filepath.Join(dir, "store.db"), sqlitedb.Open
	if len(args) == 1 && strings.Contains(args[0], "://") {
		address, open = args[0], pgdb.OpenURL
	} else if len(args) > 0 {
		return errors.New("usage: bluegreen [postgres://user:password@host/database]")
	}
	// A name of its own keeps this run apart from earlier ones in the same database.
	d := demo{service: filepath.Base(dir), replicas: map[string]*exec.Cmd{}}
	if d.db, err = open(address); err != nil {
		return err
	}
	defer d.db.Close()
	if err := store.Prepare(c, d.db); err != nil {
		return err
	}

	fmt.Println("== Start two releases of two replicas. All are standby.")
	defer d.stop()
	for _, name := range []string{"blue-1", "blue-2", "green-1", "green-2"} {
		if err := d.start(name, address); err != nil {
			return err
		}
	}
	if err := d.play(c); err != nil {
		return err
	}
	d.stop()
	return d.history(c)
}

func (d demo) play(c context.Context) error {
	for _, release := range []string{"blue", "green"} {
		fmt.Printf("\n== Promote %s.\n", release)
		if err := d.await(c, func(store.TaskStatus) bool {
			_, err := store.Promote(c, d.db, d.service, release, false) // refused until a replica is up
			return err == nil
		}); err != nil {
			return err
		}
		if err := d.await(c, func(t store.TaskStatus) bool { return t.Running != nil && finishedOn(t, release) }); err != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond) // into the run
	}

	var lost *store.Run
	if err := d.await(c, func(t store.TaskStatus) bool { lost = t.Running; return lost != nil }); err != nil {
		return err
	}
	holder := d.name(lost.Replica)
	fmt.Printf("\n== Kill %s in mid-run. Its lease expires within 6 s.\n", holder)
	if err := d.replicas[holder].Process.Kill(); err != nil {
		return err
	}
	return d.await(c, func(t store.TaskStatus) bool { return finishedOn(t, "green") && t.Last.Token > lost.Token+1 })
}

func finishedOn(t store.TaskStatus, release string) bool {
	return t.Last != nil && t.Last.Release == release && t.Last.Outcome == "succeeded"
}

func (d demo) await(c context.Context, holds func(store.TaskStatus) bool) error {
	for ; ; time.Sleep(20 * time.Millisecond) {
		s, err := store.ReadStatus(c, d.db, d.service)
		if err != nil || holds(append(s.Tasks, store.TaskStatus{})[0]) {
			return err
		}
	}
}

func (d demo) start(name, address string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	release, _, _ := strings.Cut(name, "-")
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), "BLUEGREEN_REPLICA_OF="+address, "LASTCALL_SERVICE="+d.service, "LASTCALL_RELEASE="+release,
		"LASTCALL_ROLE=", "LASTCALL_ENV=development", "LASTCALL_ADDR=127.0.0.1:0", "LASTCALL_LOG_LEVEL=error")
	cmd.Stdout, cmd.Stderr = prefixed(name), os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	d.replicas[name] = cmd
	return nil
}

func (d demo) stop() {
	for _, cmd := range d.replicas {
		if cmd.Process.Signal(syscall.SIGTERM) != nil { // as on Windows
			_ = cmd.Process.Kill()
		}
	}
	for _, cmd := range d.replicas {
		_ = cmd.Wait()
	}
}

// name finds a replica by the process id in its lease's id.
func (d demo) name(lease string) string {
	for name, cmd := range d.replicas {
		if strings.Contains(lease, fmt.Sprintf("/%d/", cmd.Process.Pid)) {
			return name
		}
	}
	return lease
}

func (d demo) history(c context.Context) error {
	runs, err := store.Runs(c, d.db, d.service, "report")
	fmt.Println("\n== Who ran what, from the store.\nTOKEN  SLOT      REPLICA  OUTCOME")
	for _, r := range slices.Backward(runs) {
		fmt.Printf("%-5d  %s  %-7s  %s\n", r.Token, r.Slot.Local().Format(time.TimeOnly), d.name(r.Replica), r.Outcome)
	}
	return err
}

// prefixed puts a replica's name before each line of its output.
type prefixed string

func (p prefixed) Write(b []byte) (int, error) {
	for line := range strings.Lines(string(b)) {
		fmt.Printf("%s  %-7s  %s", time.Now().Format("15:04:05.000"), string(p), line)
	}
	return len(b), nil
}
