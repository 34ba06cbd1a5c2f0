package main

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gorilla/websocket"
	"go.uber.org/fx"

	"github.com/lastcall/lastcall/ctx"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/runtimetest"
	"github.com/lastcall/lastcall/shutdown"
)

func mount(t *testing.T, path string, handlers ...gin.HandlerFunc) *runtimetest.Service {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.GET(path, handlers...)
	return runtimetest.Start(t, fx.Invoke(func(mux *runtime.Mux) { mux.Handle("/", time.Second, router) }))
}

func TestWithoutGlue(t *testing.T) {
	for name, tc := range map[string]struct {
		handle gin.HandlerFunc
		status int
		body   string
	}{
		"unanswered in time":  {func(*gin.Context) {}, 200, ""},
		"unanswered too late": {func(c *gin.Context) { <-c.Request.Context().Done() }, 504, "Gateway Timeout\n"},
		"answered late":       {func(c *gin.Context) { <-c.Request.Context().Done(); c.String(200, "paid") }, 200, "paid"},
		"gin's context":       {func(c *gin.Context) { c.String(200, ctx.Route(c)) }, 200, "/"},
		"doubled slashes":     {func(c *gin.Context) { c.String(200, c.Param("url")) }, 200, "/https://x/y"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				svc := mount(t, "/fetch/*url", func(c *gin.Context) { ctx.Logger(c).Info("called") }, tc.handle)
				if res := svc.Call("GET", "/fetch/https://x/y", ""); res.Status != tc.status || res.Body != tc.body || len(svc.Log("called")) != 1 {
					t.Errorf("%+v", res)
				}
			})
		})
	}
}

func TestStreamEndsAtTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := mount(t, "/", deadline(ctx.Stream), func(c *gin.Context) {
			c.Stream(func(io.Writer) bool { c.SSEvent("tick", ""); time.Sleep(time.Second); return true })
		})
		answer := make(chan runtimetest.Response)
		go func() { answer <- svc.Call("GET", "/", "") }()
		svc.Advance(time.Minute)
		if r, res := svc.Stop(), <-answer; r.ExitCode != 0 || res.Err != nil || strings.Count(res.Body, "tick") < 63 {
			t.Errorf("%v, %+v", r, res)
		}
	})
}

func TestTheUsualWebSocketLoopEndsAtTheShutdown(t *testing.T) {
	for name, client := range map[string]func(*websocket.Conn) error{
		"silent": func(ws *websocket.Conn) error { _, _, err := ws.ReadMessage(); return err },
		"talking": func(ws *websocket.Conn) error {
			_ = ws.WriteJSON(1)
			time.Sleep(time.Millisecond)
			return ws.ReadJSON(new(int))
		},
		"not reading": func(ws *websocket.Conn) error { return ws.WriteJSON(1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				svc := mount(t, "/", deadline(ctx.Stream), func(c *gin.Context) {
					ws, err := new(websocket.Upgrader).Upgrade(c.Writer, c.Request, nil)
					if err != nil {
						return
					}
					defer ws.Close()
					for {
						_ = ws.SetReadDeadline(time.Now().Add(time.Minute))
						kind, message, err := ws.ReadMessage()
						if err != nil || ws.WriteMessage(kind, message) != nil {
							return
						}
					}
				})
				ws, res, err := (&websocket.Dialer{NetDialContext: svc.Client.Transport.(*http.Transport).DialContext}).Dial("ws://service/", nil)
				if err != nil {
					t.Fatal(err)
				}
				defer res.Body.Close()
				var talking sync.WaitGroup
				defer talking.Wait()
				talking.Go(func() {
					for err == nil {
						err = client(ws)
					}
				})
				if r := svc.Stop(); r.ExitCode != 0 || r.Stages[shutdown.Listeners] > 6*time.Second {
					t.Errorf("%+v", r)
				}
			})
		})
	}
}
