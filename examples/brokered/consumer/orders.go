package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/shutdown"
)

const subject, stream, durable = "orders", "ORDERS", "shipping"

// NewJetStream connects, and has the connection closed after the last acknowledgement.
func NewJetStream(sd *shutdown.Coordinator) (js jetstream.JetStream, err error) {
	url := *natsURL
	if url == "" {
		if url, err = embed(sd, 5000); err != nil {
			return nil, fmt.Errorf("embedding NATS: %w", err)
		}
	}
	conn, err := nats.Connect(url, nats.MaxReconnects(-1))
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS: %w", err)
	}
	sd.CloseLast("nats", func(context.Context) error { conn.Close(); return nil })
	return jetstream.New(conn)
}

// Orders fetches and handles the messages.
type Orders struct{ consumer jetstream.Consumer }

// NewOrders joins the durable consumer that all replicas share.
func NewOrders(js jetstream.JetStream) (*Orders, error) {
	consumer, err := js.CreateOrUpdateConsumer(context.Background(), stream, jetstream.ConsumerConfig{Durable: durable})
	if err != nil {
		return nil, fmt.Errorf("consuming the stream %s: %w", stream, err)
	}
	return &Orders{consumer}, nil
}

// Fetch makes a short pull and sees it to its end. Cancelling one, as
// jetstream.FetchContext does, discards the messages that are on their way, and
// the server delivers them again only after its AckWait.
func (o *Orders) Fetch(_ context.Context, limit int) (messages []jetstream.Msg, err error) {
	batch, err := o.consumer.Fetch(limit, jetstream.FetchMaxWait(250*time.Millisecond))
	if err != nil {
		return nil, err
	}
	for m := range batch.Messages() {
		messages = append(messages, m)
	}
	return messages, batch.Error()
}

// Handle ships an order, and waits until the server has its acknowledgement.
func (o *Orders) Handle(c context.Context, m jetstream.Msg) error {
	c, cancel := context.WithTimeout(c, 10*time.Second)
	defer cancel()
	time.Sleep(rand.N(100 * time.Millisecond)) // the work
	ctx.Logger(c).Info("shipped", zap.ByteString("order", m.Data()))
	return m.DoubleAck(c)
}
