package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lastcall/lastcall/shutdown"
)

// embed runs a NATS server until the close stage, and returns its URL. Closers
// run in reverse, so it outlasts the connections made to it.
func embed(sd *shutdown.Coordinator, orders int) (url string, err error) {
	dir, err := os.MkdirTemp("", "nats")
	if err != nil {
		return "", err
	}
	sd.CloseLast("temporary directory", func(context.Context) error { return os.RemoveAll(dir) })
	s, err := startServer(dir)
	if err != nil {
		return "", err
	}
	sd.CloseLast("nats server", func(context.Context) error { s.Shutdown(); return nil })
	return s.ClientURL(), publish(s.ClientURL(), orders)
}

func startServer(dir string) (*server.Server, error) {
	// Without NoSigs the server would take SIGTERM for itself, and exit.
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true})
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		s.Shutdown()
		return nil, errors.New("the server did not start")
	}
	return s, nil
}

// publish creates the stream, with orders numbered from 1.
func publish(url string, orders int) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	c := context.Background()
	_, err = js.CreateStream(c, jetstream.StreamConfig{Name: stream, Subjects: []string{subject}, Storage: jetstream.MemoryStorage})
	for n := 1; n <= orders && err == nil; n++ {
		_, err = js.Publish(c, subject, []byte(strconv.Itoa(n)))
	}
	return err
}
