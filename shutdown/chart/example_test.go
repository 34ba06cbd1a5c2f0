package chart_test

import (
	"context"
	"fmt"

	"github.com/lastcall/lastcall/runtime"
	"github.com/lastcall/lastcall/shutdown/chart"
)

// A service's own test can pass the function it gives to runtime.Defaults, in place of nil.
func ExampleCheck() {
	report, err := chart.Check(context.Background(), []string{"testdata/web.yaml"}, chart.Options{
		Load: func(getenv func(string) string) (chart.Settings, error) {
			s, err := runtime.LoadSettings(getenv, nil)
			file, _ := s.Release.RoleFile()
			return chart.Settings{Development: s.Development, Shutdown: s.Shutdown, RoleFile: file}, err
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
