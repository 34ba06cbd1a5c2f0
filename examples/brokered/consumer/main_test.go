//go:build unix

package main

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func start(t *testing.T, dir string, args ...string) *runtimetest.Process {
	cmd := exec.Command(runtimetest.Build(t, "."), args...)
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir, "LASTCALL_DRAIN=0s"}
	return runtimetest.Exec(t, cmd).Ready()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestNothingIsLostOrRedeliveredAcrossShutdowns(t *testing.T) {
	t.Parallel()
	const orders, perProcess = 600, 100
	broker := must(startServer(t.TempDir()))
	t.Cleanup(broker.Shutdown)
	if err := publish(broker.ClientURL(), orders); err != nil {
		t.Fatal(err)
	}
	conn := must(nats.Connect(broker.ClientURL()))
	t.Cleanup(conn.Close)
	js := must(jetstream.New(conn))

	shipped, inFlight := map[string]int{}, 0
	for len(shipped) < orders && !t.Failed() {
		p := start(t, t.TempDir(), "-nats", broker.ClientURL())
		p.Await("shipped", "order", strconv.Itoa(min(orders, len(shipped)+perProcess)))
		p.Signal(syscall.SIGTERM)
		exit := p.Wait()
		if exit.Code != 0 {
			t.Errorf("want a clean exit, got %+v", exit)
		}
		inFlight += exit.Runs
		for _, e := range p.Log() {
			if e.Msg == "shipped" {
				shipped[e.Fields["order"]]++
			}
		}
		// The server's account: each delivery was a first one, and is acknowledged.
		info := must(js.Consumer(t.Context(), stream, durable)).CachedInfo()
		if info.NumAckPending != 0 || int(info.Delivered.Consumer) != len(shipped) || int(info.NumPending) != orders-len(shipped) {
			t.Errorf("%d shipped, but %d delivered, %d unacknowledged and %d waiting", len(shipped), info.Delivered.Consumer, info.NumAckPending, info.NumPending)
		}
	}
	for n := 1; n <= orders; n++ {
		if times := shipped[strconv.Itoa(n)]; times != 1 {
			t.Fatalf("order %d was shipped %d times", n, times)
		}
	}
	if inFlight == 0 {
		t.Error("no signal came while a message was in flight")
	}
}

func TestRunsWithNoFlagsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := start(t, dir)
	p.Await("shipped", "order", "20")
	p.Signal(os.Interrupt)
	if exit := p.Wait(); exit.Code != 0 || exit.Cause != "SIGINT" {
		t.Errorf("want a clean exit, got %+v", exit)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind %v, %v", left, err)
	}
}
