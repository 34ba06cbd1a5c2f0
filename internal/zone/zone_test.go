package zone

import (
	"archive/zip"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/internal/testing/need"
)

// embedded opens the toolchain's copy of the data that time/tzdata embeds. Its
// tables end sooner than those of most systems.
func embedded(t *testing.T) *zip.ReadCloser {
	root, err := exec.Command(need.Program(t, "go"), "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	data, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(root)), "lib", "time", "zoneinfo.zip"))
	if err != nil {
		need.Missing(t, "needs the toolchain's zone data: "+err.Error())
	}
	t.Cleanup(func() { _ = data.Close() })
	return data
}

func TestEveryZoneLoadsInAnyCase(t *testing.T) {
	for _, f := range embedded(t).File {
		loc, err := Load(strings.ToUpper(f.Name))
		if err != nil || loc.String() != f.Name {
			t.Errorf("%s: got %v, %v", f.Name, loc, err)
		}
		if again, _ := Load(f.Name); again != loc {
			t.Errorf("%s was loaded twice", f.Name)
		}
	}
}

func TestLoadRefusesWhatIsNotAName(t *testing.T) {
	for _, name := range []string{"", "Europe", "Europe//Berlin", "./UTC", "/etc/localtime", "UTC+2", "Europe/Berln"} {
		if loc, err := Load(name); err == nil {
			t.Errorf("%q: got %v", name, loc)
		}
	}
}

func TestPeriodsHaveOneOffset(t *testing.T) {
	data := embedded(t)
	for _, f := range data.File {
		raw, err := fs.ReadFile(data, f.Name)
		if err != nil {
			t.Fatal(err)
		}
		loc, err := time.LoadLocationFromTZData(f.Name, raw)
		if err != nil {
			t.Fatal(err)
		}
		const until = 75 * 365 * Day
		for p := From(loc, 0); p.Start < until; p = From(loc, p.End) {
			if p.End <= p.Start {
				t.Fatalf("%s: empty period %+v", f.Name, p)
			}
			for at := min(p.End, until) - 1; at >= p.Start; at -= 25 * Day {
				if _, offset := time.Unix(at, 0).In(loc).Zone(); int64(offset) != p.Offset {
					t.Fatalf("%s: the offset at %d is %d, within %+v", f.Name, at, offset, p)
				}
			}
		}
	}
}

func TestProcess(t *testing.T) {
	local := time.Local
	t.Cleanup(func() { time.Local = local })
	fallback := time.FixedZone("UTC", 0) // what Go leaves when it cannot load TZ
	for _, c := range []struct {
		local    *time.Location
		tz, want string
	}{
		{fallback, "", "UTC"},
		{fallback, ":UTC", "UTC"},
		{fallback, "UTC0", "UTC"},
		{fallback, ":/etc/localtime", "UTC"},
		{fallback, "Asia/Tokyo", "Asia/Tokyo"},
		{fallback, "Europe/Berln", `the TZ variable: "Europe/Berln" is unknown`},
		{time.UTC, "Asia/Tokyo", "UTC"}, // the program's own choice
		{time.FixedZone("Local", 3600), "Asia/Tokyo", "Local"},
	} {
		time.Local = c.local
		t.Setenv("TZ", c.tz)
		loc, err := Process()
		got := loc.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("TZ=%s: got %s, want %s", c.tz, got, c.want)
		}
	}
}

func TestZoneDataIsEmbedded(t *testing.T) {
	deps, err := exec.Command(need.Program(t, "go"), "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(deps), "time/tzdata") {
		t.Errorf("time/tzdata is not linked: %v", err)
	}
}
