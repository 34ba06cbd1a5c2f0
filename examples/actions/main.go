// Command actions shows an operation that outlives its process.
//
//	go run ./examples/actions
//	curl -i -d '{"seconds": 30}' localhost:8080/exports
//	curl localhost:8080/exports/ID   # the Location of that answer
//
// Stop or kill it midway and start it again: the export resumes. EXAMPLE_DB is
// the path of its SQLite file.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/release/action"
	"github.com/lastcall/lastcall/release/sqlite"
	"github.com/lastcall/lastcall/runtime"
)

func main() {
	runtime.Main(
		runtime.Defaults(func(s *runtime.Settings) { s.Release.Service = "exports" }),
		sqlite.Store(cmp.Or(os.Getenv("EXAMPLE_DB"), filepath.Join(os.TempDir(), "lastcall-actions.db"))),
		fx.Provide(NewExports),
		action.Register("export", (*Exports).Run, action.Timeout(2*time.Hour)),
		runtime.Route("POST /exports", 5*time.Second, (*Exports).Create),
		// A real service puts its authentication in front of this.
		runtime.Route("/exports/{id}", 5*time.Second, (*action.Kind[Order, File]).ServeHTTP),
	)
}

// Order is what a client asks for.
type Order struct {
	Seconds float64 `json:"seconds"`
}

// File is what it gets.
type File struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
}

// Exports takes orders and carries them out.
type Exports struct{ kind *action.Kind[Order, File] }

// NewExports is given the Kind that action.Register provides.
func NewExports(kind *action.Kind[Order, File]) *Exports { return &Exports{kind} }

// Create answers 202 once the order is stored.
func (e *Exports) Create(w http.ResponseWriter, r *http.Request) {
	var order Order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&order)
	if err != nil || order.Seconds < 0 || order.Seconds > 3600 {
		http.Error(w, `want JSON such as {"seconds": 3}, with 0 to 3600 seconds`, http.StatusBadRequest)
		return
	}
	e.kind.Accept(w, r, "/exports", order)
}

// Run writes ten rows a second, from wherever the last attempt got to.
func (e *Exports) Run(c context.Context, order Order) (File, error) {
	done, err := action.Checkpoint[int64](c)
	if err != nil {
		return File{}, err
	}
	ctx.Logger(c).Info("exporting", zap.Int64("from", done))
	total := int64(order.Seconds * 10)
	for done < total {
		select {
		case <-c.Done():
			return File{}, c.Err()
		case <-time.After(100 * time.Millisecond):
		}
		done++
		if err := action.Save(c, action.Progress{Done: done, Total: total}, done); err != nil {
			return File{}, err
		}
	}
	return File{Name: fmt.Sprintf("export-%s.csv", action.ID(c)), Rows: total}, nil
}
