package sqlitedb

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"modernc.org/sqlite"
)

// Two copies of SQLite in one process do not see each other's locks, and would
// corrupt a file that both have open. Only an app that uses another driver links
// it, so the store then uses that one too, and keeps its own away from the file.
const (
	ownDriver   = "sqlite"  // modernc.org/sqlite, which this package links
	otherDriver = "sqlite3" // mattn/go-sqlite3, and those that stand in for it
)

// librarySQL selects what tells one copy of SQLite from another.
const librarySQL = `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE sqlite_compileoption_get(i) IS NOT NULL)
	SELECT sqlite_source_id() || group_concat(sqlite_compileoption_get(i)) FROM n`

var errTwoCopies = errors.New("a second SQLite library would corrupt the store's file: " +
	`open it only as "sqlite3" if the program links a driver of that name, and otherwise only as "sqlite"`)

// ownConn is a connection of ownDriver. Its lock guards whether it is closed.
type ownConn interface {
	sync.Locker
	driver.Validator
}

// inUse is the files that each copy has open, in a program that links both.
var inUse = struct {
	sync.Mutex
	own   map[ownConn]string
	other map[*pools]string
}{own: map[ownConn]string{}, other: map[*pools]string{}}

// The hook is in place before any constructor of the app can open a file.
func init() {
	sqlite.RegisterConnectionHook(func(conn sqlite.ExecQuerierContext, dsn string) error {
		own, ok := conn.(ownConn)
		if !ok || !slices.Contains(sql.Drivers(), otherDriver) {
			return nil
		}
		inUse.Lock()
		defer inUse.Unlock()
		maps.DeleteFunc(inUse.own, isClosed)
		if inUse.own[own] = fileOf(dsn); has(inUse.other, inUse.own[own]) {
			return errTwoCopies
		}
		return nil
	})
}

func isClosed(conn ownConn, _ string) bool {
	conn.Lock()
	defer conn.Unlock()
	return !conn.IsValid()
}

func has[K comparable](files map[K]string, path string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(files)), func(file string) bool { return sameFile(file, path) })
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

// chooseDriver returns the name of the driver for p, and sets its library. It
// passes over one that cannot run, as mattn/go-sqlite3 cannot without cgo.
func (p *pools) chooseDriver(path string) (name string, err error) {
	if p.library, err = libraryOf(ownDriver); err != nil {
		return "", fmt.Errorf("start SQLite: %w", err)
	}
	other, err := libraryOf(otherDriver)
	if err != nil || other == p.library {
		return ownDriver, nil
	}
	inUse.Lock()
	defer inUse.Unlock()
	if maps.DeleteFunc(inUse.own, isClosed); has(inUse.own, path) {
		return "", errTwoCopies
	}
	p.library, inUse.other[p] = other, path
	return otherDriver, nil
}

// releaseDriver is called once p is closed.
func (p *pools) releaseDriver() {
	inUse.Lock()
	defer inUse.Unlock()
	delete(inUse.other, p)
}

func libraryOf(name string) (library string, err error) {
	db, err := sql.Open(name, ":memory:")
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRow(librarySQL).Scan(&library)
	return library, err
}
