package sqlitedb

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"modernc.org/sqlite"
)

// Two copies of SQLite in one process do not see each other's locks, and would
// corrupt a file that both have open. So the store uses the copy that the app does.
const (
	ownDriver   = "sqlite"  // modernc.org/sqlite, which this package links
	otherDriver = "sqlite3" // mattn/go-sqlite3, and those that stand in for it
)

// librarySQL selects what tells one copy of SQLite from another.
const librarySQL = `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE sqlite_compileoption_get(i) IS NOT NULL)
	SELECT sqlite_source_id() || group_concat(sqlite_compileoption_get(i)) FROM n`

var errTwoCopies = errors.New("the store has this file open through another SQLite driver, and two would corrupt it: " +
	`open it as "sqlite3" if the program links such a driver, and otherwise as "sqlite"`)

// opened is which driver each file has been opened through, in a program that has both.
var opened = struct {
	sync.Mutex
	by map[string]string
}{by: map[string]string{}}

// The hook is in place before any constructor of the app can open a file.
func init() {
	sqlite.RegisterConnectionHook(func(_ sqlite.ExecQuerierContext, dsn string) error {
		if slices.Contains(sql.Drivers(), otherDriver) && claim(fileOf(dsn), ownDriver) != ownDriver {
			return errTwoCopies
		}
		return nil
	})
}

// claim returns the driver for a file: the one given, unless another came first.
func claim(path, driver string) string {
	opened.Lock()
	defer opened.Unlock()
	if first, known := opened.by[path]; known {
		return first
	}
	for other, first := range opened.by {
		if sameFile(path, other) {
			return first
		}
	}
	opened.by[path] = driver
	return driver
}

func fileOf(dsn string) string {
	path, _, _ := strings.Cut(dsn, "?")
	if uri, err := url.Parse(path); err == nil && uri.Scheme == "file" {
		opaque, _ := url.PathUnescape(uri.Opaque)
		path = uri.Path + opaque
	}
	path, _ = filepath.Abs(path)
	return path
}

// chooseDriver prefers the other driver, since only an app that uses it links it.
// It passes over one that cannot run, as mattn/go-sqlite3 cannot without cgo.
func chooseDriver(path string) (driver, library string, err error) {
	own, err := libraryOf(ownDriver)
	if err != nil {
		return "", "", fmt.Errorf("start SQLite: %w", err)
	}
	if other, err := libraryOf(otherDriver); err == nil && other != own && claim(path, otherDriver) == otherDriver {
		return otherDriver, other, nil
	}
	return ownDriver, own, nil
}

func libraryOf(driver string) (library string, err error) {
	db, err := sql.Open(driver, ":memory:")
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRow(librarySQL).Scan(&library)
	return library, err
}
