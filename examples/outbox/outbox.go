package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
)

const batchSize = 100

// Event announces an order. After a crash it can be sent again, with the same ID.
type Event struct {
	ID   int64  `json:"id"`
	Item string `json:"item"`
}

// Outbox has the task.
type Outbox struct{ db *sql.DB }

// NewOutbox is called by fx.
func NewOutbox(db *sql.DB) *Outbox { return &Outbox{db} }

// Relay sends one batch and then removes it. Cancelled between the two, it would
// send the batch twice, which is why it is a Finish task.
func (o *Outbox) Relay(c context.Context) error {
	batch, err := o.oldest(c)
	if err != nil || len(batch) == 0 {
		return err
	}
	log := ctx.Logger(c).With(zap.Int("events", len(batch)))
	log.Info("batch begun")
	if err := send(c, batch); err != nil {
		return fmt.Errorf("sending a batch: %w", err)
	}
	// With one writer, ids are committed in order, so none below the last is unsent.
	if _, err := o.db.ExecContext(c, `DELETE FROM outbox WHERE id <= ?`, batch[len(batch)-1].ID); err != nil {
		return fmt.Errorf("removing a sent batch: %w", err)
	}
	log.Info("batch committed")
	return nil
}

func (o *Outbox) oldest(c context.Context) (batch []Event, err error) {
	rows, err := o.db.QueryContext(c, `SELECT id, item FROM outbox ORDER BY id LIMIT ?`, batchSize)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var e Event
		if err := rows.Scan(&e.ID, &e.Item); err != nil {
			return nil, err
		}
		batch = append(batch, e)
	}
	return batch, rows.Err()
}

func send(c context.Context, batch []Event) error {
	if *target == "" {
		time.Sleep(2 * time.Second)
		ctx.Logger(c).Info("sent", zap.Reflect("batch", batch))
		return nil
	}
	body, err := json.Marshal(batch)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(c, http.MethodPost, *target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", req.URL.Redacted(), res.Status)
	}
	return nil
}
