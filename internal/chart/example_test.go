package chart_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/lastcall/lastcall/internal/chart"
	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/runtime/admin"
)

// A service's own test can pass the function it gives to runtime.Defaults, in place of nil.
func ExampleCheck() {
	report, err := chart.Check(context.Background(), []string{"testdata/web.yaml"}, chart.Options{
		Load: func(getenv func(string) string) (chart.Settings, error) {
			s, err := runtime.LoadSettings(getenv, nil)
			file, _ := s.Release.RoleFile()
			_, adminErr := admin.LoadSettings(getenv, nil)
			return chart.Settings{Development: s.Development, Shutdown: s.Shutdown, RoleFile: file}, errors.Join(err, adminErr)
		},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, w := range report.Workloads {
		for _, f := range w.Findings {
			fmt.Printf("%s: %s: %s\n", f.Object, f.Rule, f.Fix)
		}
	}
	// Output: Deployment web: grace-period: set terminationGracePeriodSeconds: 37
}
