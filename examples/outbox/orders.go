package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/lastcall/lastcall/shutdown"
)

// The trigger writes an order's event in the order's own transaction.
const schema = `
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT NOT NULL);
CREATE TRIGGER IF NOT EXISTS announce AFTER INSERT ON orders BEGIN
	INSERT INTO outbox (item) VALUES (new.item);
END`

// NewDB opens the database, and has it closed when nothing can be using it.
func NewDB(sd *shutdown.Coordinator) (*sql.DB, error) {
	path := *dbPath
	if path == "" {
		dir, err := os.MkdirTemp("", "outbox")
		if err != nil {
			return nil, err
		}
		sd.CloseLast("temporary directory", func(context.Context) error { return os.RemoveAll(dir) })
		path = filepath.Join(dir, "outbox.db")
	}
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return nil, err
	}
	sd.CloseLast("database", func(context.Context) error { return db.Close() })
	db.SetMaxOpenConns(1) // SQLite has one writer
	if _, err := db.Exec(schema); err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return db, nil
}

// Orders has the route.
type Orders struct{ db *sql.DB }

// NewOrders is called by fx.
func NewOrders(db *sql.DB) *Orders { return &Orders{db} }

// Create stores the request's body as an order.
func (o *Orders) Create(w http.ResponseWriter, r *http.Request) {
	c, status := r.Context(), http.StatusBadRequest
	item, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1024))
	if err == nil {
		status = http.StatusInternalServerError
		_, err = o.db.ExecContext(c, `INSERT INTO orders (item) VALUES (?)`, string(item))
	}
	switch {
	case err == nil:
		w.WriteHeader(http.StatusCreated)
	case c.Err() == nil: // past the deadline, the runtime answers 504
		http.Error(w, err.Error(), status)
	}
}
