// Package browser tests the status page in Chromium. It is a module of its own,
// so that the library does not require a browser driver.
package browser

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/internal/testing/need"
	"github.com/lastcall/lastcall/runtime/admin"
	"github.com/lastcall/lastcall/runtime/runtimetest"
)

var shots = flag.String("shots", "", "save screenshots in this `folder`")

// serve starts a service, and returns the address of its page.
func serve(t testing.TB, env runtimetest.Env, opts ...fx.Option) (*runtimetest.Service, string) {
	t.Helper()
	all := runtimetest.Env{"LASTCALL_ADMIN_ADDR": "127.0.0.1:0", "LASTCALL_DRAIN": "0s", "LASTCALL_SERVICE": "shop", "LASTCALL_RELEASE": "v1.4.2"}
	for name, value := range env {
		all[name] = value
	}
	s := all.Start(t, admin.Module, fx.Options(opts...))
	return s, s.Log("listening")[0].Fields["addr"]
}

type tab struct {
	t testing.TB
	c context.Context
}

// open starts a browser. An exception or a breach of the page's policy fails the test.
func open(t testing.TB, url string) tab {
	t.Helper()
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(need.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(time.Minute))
	c, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	c, quit := chromedp.NewExecAllocator(c, opts...)
	c, closeTab := chromedp.NewContext(c)
	messages, done := chromedp.Console(c), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Type == "error" && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the console says: %s", m.Text)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); quit(); cancel(); <-done })
	b := tab{t, c}
	b.do(chromedp.EmulateViewport(1280, 720), chromedp.Navigate(url))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.c, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func run[T any](b tab, a chromedp.Action[T]) T {
	b.t.Helper()
	v, err := chromedp.Run(b.c, a)
	if err != nil {
		b.t.Fatal(err)
	}
	return v
}

// text joins the visible text of all that a selector matches with "|".
func (b tab) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.textContent).join("|")`, selector)))
}

// sees waits until that text matches a pattern, as a whole.
func (b tab) sees(selector, pattern string) {
	b.t.Helper()
	want := regexp.MustCompile("^(?s:" + pattern + ")$")
	for end := time.Now().Add(time.Minute); !want.MatchString(b.text(selector)); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			b.t.Fatalf("%s shows %q, want %q", selector, b.text(selector), pattern)
		}
	}
}

func (b tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// fits checks that nothing sticks out, on a phone or a desktop, and takes the screenshots.
func (b tab) fits(name string) {
	b.t.Helper()
	defer b.do(chromedp.EmulateViewport(1280, 720))
	for _, width := range []int64{1280, 800, 360} {
		b.do(chromedp.EmulateViewport(width, 600))
		if out := run(b, chromedp.Evaluate[string](`[...document.querySelectorAll("body *")].filter((e) =>
			e.getBoundingClientRect().right > (e.parentElement.closest("section") ?? document.body).getBoundingClientRect().right + 1).map((e) => e.outerHTML).join()`)); out != "" {
			b.t.Errorf("at %d pixels, this sticks out: %.300s", width, out)
		}
		for _, scheme := range []string{"light", "dark"} {
			if *shots == "" {
				break
			}
			_, err := chromedp.Call(b.c, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			file := filepath.Join(*shots, fmt.Sprintf("%s-%d-%s.png", name, width, scheme))
			if err := errors.Join(err, os.WriteFile(file, run(b, chromedp.FullScreenshot(100)), 0o600)); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}
