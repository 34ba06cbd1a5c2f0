package sqlitedb

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/lastcall/lastcall/internal/store"
)

// files notices when the database or its journal is deleted or replaced. SQLite
// would go on writing to files that no other process, and no restart, can find.
type files struct {
	path string

	mu   sync.Mutex
	seen map[string]os.FileInfo // by name; nil until the first write
	lost error
}

// check fails for good once a file is not the one that was first written.
func (f *files) check(written bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.seen == nil && written {
		f.seen = map[string]os.FileInfo{}
		target, _ := filepath.EvalSymlinks(f.path) // the journal is beside the file itself
		for _, name := range []string{f.path, target + "-wal", target + "-shm"} {
			f.seen[name], _ = os.Stat(name)
		}
	}
	for name, was := range f.seen {
		now, err := os.Stat(name)
		if f.lost == nil && (errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(was, now)) {
			f.lost = store.BadSetup{Err: fmt.Errorf("%s was deleted or replaced while the store was open: restart the service", filepath.Base(name))}
		}
	}
	return f.lost
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return a == b || errX == nil && errY == nil && os.SameFile(x, y)
}
