package pgdb

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lastcall/lastcall/internal/store"
)

// Conns is the default limit of connections for work.
const Conns = 4

// errURL never quotes: in text that does not parse, any part may be the password.
var errURL = errors.New("the PostgreSQL URL is not valid: want postgres://user:password@host:5432/database" +
	" or key=value pairs between spaces, with valid options and no empty value, and with any of @ / ? # % or a space in the password percent-encoded")

// OpenURL is Open for a URL or key=value pairs.
func OpenURL(url string) (store.DB, error) {
	if url = strings.TrimSpace(url); url == "" {
		return nil, errors.New("the PostgreSQL URL is empty")
	}
	config, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok && !holdsPassword(file.Path) {
		return nil, fmt.Errorf("the PostgreSQL URL names a file that cannot be read: %w", file)
	}
	if err != nil || spilled(url, config) {
		return nil, errURL
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = Conns
	}
	return Open(config)
}

// spilled reports whether a password may have run over into fields that errors
// quote: it was not escaped, a value before it is empty, or the syntax is another driver's.
func spilled(url string, config *pgxpool.Config) bool {
	cc := config.ConnConfig
	hosts := cc.Host
	for _, fallback := range cc.Fallbacks {
		hosts += " " + fallback.Host
	}
	for key, value := range cc.RuntimeParams {
		if strings.ContainsAny(key, "@ :") || holdsPassword(value) {
			return true
		}
	}
	return strings.Contains(url, "://") && strings.Count(url, "@") > 1 ||
		strings.Contains(hosts+cc.Database, "@") || holdsPassword(hosts+cc.Database+cc.User)
}

func holdsPassword(s string) bool { return strings.Contains(strings.ToLower(s), "password=") }
