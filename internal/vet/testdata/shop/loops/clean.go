package loops

import (
	"context"
	"errors"
	"net"
	"time"
)

func ready() bool    { return true }
func connect() error { return nil }

func Retries() {
	go func() {
		for {
			if err := work(); err == nil {
				return
			}
			time.Sleep(time.Second)
		}
	}()
	go func() {
		for {
			if err := work(); err != errors.ErrUnsupported {
				break
			}
			time.Sleep(time.Second)
		}
	}()
	go func() {
		for range 3 {
			work()
			time.Sleep(time.Second)
		}
	}()
	go func() {
		for {
			if work() != nil {
				time.Sleep(time.Second)
			}
		}
	}()
	go func() {
		for wait := time.Second; ; wait = min(2*wait, time.Minute) {
			work()
			time.Sleep(wait)
		}
	}()
	go func() {
		for {
			connect()
			time.Sleep(time.Second)
		}
	}()
}

func Polls() {
	go func() {
		for !ready() {
			time.Sleep(time.Second)
		}
	}()
	go func() {
		for range time.Tick(time.Second) {
			if ready() {
				break
			}
		}
	}()
	go func() {
		tick, deadline := time.Tick(time.Second), time.After(time.Minute)
		for {
			select {
			case <-tick:
				work()
			case <-deadline:
				return
			}
		}
	}()
}

func Ping(conn net.Conn) {
	go func() {
		for range time.Tick(time.Second) {
			conn.Write(nil)
		}
	}()
}

func Debounce(changes chan string) {
	go func() {
		for {
			select {
			case change := <-changes:
				println(change)
			case <-time.After(time.Second):
				work()
			}
		}
	}()
}

func WithLock(c context.Context) {
	c, cancel := context.WithCancel(c)
	defer cancel()
	go renew(c)
	work()
}

func renew(c context.Context) {
	for c.Err() == nil {
		work()
		time.Sleep(time.Second)
	}
}

func RunWithRestarts() {
	for {
		work()
		time.Sleep(time.Second)
	}
}

func ShowProgress() {
	for range time.Tick(time.Second) {
		print(".")
	}
}
