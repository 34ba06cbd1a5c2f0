package store

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Stmt is a statement. Args are strings, int64s, Times, bools or nil.
type Stmt struct {
	SQL     string
	Args    []any
	Row     func(Row) error // called for each row of the result; may be nil
	Changed *int            // gets how many rows a statement without Row changed; may be nil
}

// Row is a row of a result.
type Row interface{ Scan(into ...any) error }

// Collect is for [Stmt.Each]. It appends a T for each row, which it scans into the T's fields.
func Collect[T any](to *[]T, fields func(*T) []any) func(Row) error {
	return func(r Row) error {
		*to = append(*to, *new(T))
		return r.Scan(fields(&(*to)[len(*to)-1])...)
	}
}

// Append is Collect for a result of one column.
func Append[T any](to *[]T) func(Row) error { return Collect(to, func(v *T) []any { return []any{v} }) }

// SQL returns a statement whose result is not wanted.
func SQL(sql string, args ...any) Stmt { return Stmt{SQL: sql, Args: args} }

// Each returns s with f called for each row.
func (s Stmt) Each(f func(Row) error) Stmt {
	s.Row = f
	return s
}

// Into returns s with its row, if it has one, scanned into the pointers.
func (s Stmt) Into(into ...any) Stmt {
	return s.Each(func(r Row) error { return r.Scan(into...) })
}

// Count returns s with the number of rows that it changes stored in n.
func (s Stmt) Count(n *int) Stmt {
	s.Changed = n
	return s
}

// Read passes the rows of s's result to its Row.
func (s Stmt) Read(rows interface {
	Row
	Next() bool
	Err() error
}) error {
	for rows.Next() {
		if s.Row != nil {
			if err := s.Row(rows); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// Sort divides statements by when [DB.Run] runs them.
func Sort(stmts []Stmt) (writes, reads, notices []Stmt) {
	for _, s := range stmts {
		switch {
		case s.SQL == notifySQL:
			notices = append(notices, s)
		case strings.HasPrefix(s.SQL, "SELECT"):
			reads = append(reads, s)
		default:
			writes = append(writes, s)
		}
	}
	return writes, reads, notices
}

// Dialect is what differs between databases. Statements use it through macros:
//
//	{now}                         the store's clock
//	{rows $2 task text, n bigint} a table x, from a parameter made by [Rows]
//	{lookup tbl t t.a = x.a}      join t by its index, once for each row so far
//	{skip locked t}               ends a SELECT: lock t's rows, pass over locked ones
//	{address}                     the column that says where a row is, within one statement
//	{notify}                      the statement behind [Notify]
//
// An UPDATE that finds its rows by {address} has one possible plan, whatever the
// table's statistics say. It passes over a row that has changed since it began.
type Dialect struct {
	Now, Notify, Address string
	Lookup               string // format of a table, its alias and a condition
	SkipLocked           func(table string) string
	Rows                 func(param string, columns []string) string // a column is "name type"
	Clock                func() Time                                 // in place of Now, if the clock is this machine's
	Param                string                                      // what a parameter's number follows
	HasSchema            string                                      // selects whether lastcall_schema exists
	Among                func(sel string) string                     // "is one of this SELECT's values", which runs the SELECT once
	Preamble             string                                      // begins the schema

	expanded sync.Map
}

var macro = regexp.MustCompile(`\{(now|notify|address|rows|lookup|skip locked) ?([^}]*)\}`)

// Bind returns a statement as the database takes it, for a driver or for a
// transaction of the author's.
func (d *Dialect) Bind(s Stmt) (sql string, args []any) {
	args = s.Args
	if d.Clock != nil && strings.Contains(s.SQL, "{now}") {
		args = append(args[:len(args):len(args)], int64(d.Clock()))
	}
	text, ok := d.expanded.Load(s.SQL)
	if !ok {
		expanded := macro.ReplaceAllStringFunc(s.SQL, func(text string) string { return d.expand(text, len(args)) })
		text = strings.ReplaceAll(expanded, "$", d.Param)
		d.expanded.Store(s.SQL, text)
	}
	return text.(string), args
}

func (d *Dialect) expand(text string, lastArg int) string {
	switch m := macro.FindStringSubmatch(text); m[1] {
	case "now":
		if d.Clock != nil {
			return "$" + strconv.Itoa(lastArg)
		}
		return d.Now
	case "notify":
		return d.Notify
	case "address":
		return d.Address
	case "rows":
		param, columns, _ := strings.Cut(m[2], " ")
		return d.Rows(param, strings.Split(strings.Join(strings.Fields(columns), " "), ", "))
	case "lookup":
		parts := strings.SplitN(m[2], " ", 3)
		return fmt.Sprintf(d.Lookup, parts[0], parts[1], parts[2])
	default:
		return d.SkipLocked(m[2])
	}
}

// unescape undoes the encoder's only escapes beyond ASCII, which a SQL_ASCII
// database refuses. The first pair steps over an escaped backslash.
var unescape = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029", `\ufffd`, "\ufffd")

// Rows encodes structs of strings, integers and bools for {rows}, which names
// columns by their JSON keys.
func Rows[T any](rows []T) string {
	if len(rows) == 0 {
		return "[]"
	}
	b, err := json.Marshal(rows)
	if err != nil {
		panic(err) // T has a field of another kind
	}
	text := string(b)
	if strings.Contains(text, `\u`) {
		return unescape.Replace(text)
	}
	return text
}
