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

		"host=127.0.0.1 user= password=secret":                   errURL, // a variable was not set
		"host=127.0.0.1 dbname= password=secret":                 errURL,
		"host=127.0.0.1 search_path= password=secret":            errURL,
		"host=127.0.0.1 sslrootcert= password=secret":            errURL,
		"host=127.0.0.1;user=app;Password=secret":                errURL,
		"host=127.0.0.1,user=app,password=secret":                errURL,
		"postgres://127.0.0.1?user=me@corp&password=secret":      errURL,
		"jdbc:postgresql://127.0.0.1/shop?user=a&password=b":     errURL,
		"postgresql+psycopg://127.0.0.1/shop?sslmode=disable":    errURL,
		"postgres://127.0.0.1/shop?user=me@corp&password=secret": nil,
		"host=127.0.0.1 options='-c search_path=ops' app.x=1":    nil,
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
