//go:build unix

package rolling

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/lastcall/lastcall/runtime/runtimetest"
)

const service = "shop"

var programs = map[string]func(config){"lastcall": lastcallMain, "usual": usualMain, "soaked": soakedMain}

func TestMain(m *testing.M) {
	text, replica := os.LookupEnv("REPLICA")
	if !replica {
		m.Run()
		return
	}
	var cfg config
	if err := json.Unmarshal([]byte(text), &cfg); err != nil {
		log.Fatal(err)
	}
	programs[cfg.Program](cfg)
}

// spawn starts this binary as a replica.
func spawn(t *testing.T, cfg config, env ...string) *runtimetest.Process {
	t.Helper()
	text, err := json.Marshal(cfg)
	must(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append([]string{
		"REPLICA=" + string(text), "LASTCALL_SERVICE=" + service, "LASTCALL_RELEASE=" + cfg.Release, "LASTCALL_DRAIN=" + cfg.Drain.String(),
	}, env...)
	return runtimetest.Exec(t, cmd)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
