package pgdb

import (
	"errors"
	"testing"
)

// Opening does not connect.
func TestAPasswordThatSpillsIsRefused(t *testing.T) {
	for url, want := range map[string]error{
		"postgres://app:p%40ss%2F@127.0.0.1/shop":     nil,
		"host=127.0.0.1 user=me@corp password='p@ s'": nil,
		"postgres://app:p@ss@127.0.0.1/shop":          errURL,
		"postgres://app:p@s,s@127.0.0.1/shop":         errURL,
		"postgres://app:p@s?a=b@127.0.0.1/shop":       errURL,
		"postgres://app:12/ss@127.0.0.1/shop":         errURL,
	} {
		db, err := OpenURL(url)
		if !errors.Is(err, want) {
			t.Errorf("%s: %v", url, err)
		}
		if err == nil {
			_ = db.Close()
		}
	}
}
