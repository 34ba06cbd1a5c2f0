package main

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

func TestStatusAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runtimetest.Start(t, app)
		s.Advance(time.Minute - time.Millisecond)
		for path, want := range map[string]string{
			"/status?q=items": `"runs":29`,
			"/metrics":        `task="items-sync"} 29`,
		} {
			res, err := s.Admin.Get("http://localhost" + path)
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(res.Body)
			res.Body.Close()
			if res.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
				t.Errorf("%s: %s without %s:\n%s", path, res.Status, want, body)
			}
		}
	})
}
