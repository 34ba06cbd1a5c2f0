package telemetry_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A story is three hours of scrapes, a minute apart, and the minutes in which an
// alert must fire. No other alert may, and that one at no other time.
type story struct {
	series      map[string]string // in promtool's notation
	alert       string
	from, until int
}

const minutes = 180

// pod is one replica's view of the task sync. A value is a minute, or none.
type pod struct {
	up                              [2]int
	next, success, failure, running func(minute int) int
	paused                          func(minute int) bool
}

const none = -1

func fleet(pods ...pod) map[string]string {
	series := map[string]string{}
	for i, p := range pods {
		add := func(name string, scale int, value func(int) int) {
			var samples []string
			for m := 0; value != nil && m <= minutes; m++ {
				if v := value(m); v == none || m < p.up[0] || m >= p.up[1] {
					samples = append(samples, "stale")
				} else {
					samples = append(samples, fmt.Sprint(v*scale))
				}
			}
			if samples != nil {
				series[fmt.Sprintf(`lastcall_task_%s{service_name="shop",task="sync",pod="%d"}`, name, i)] = strings.Join(samples, " ")
			}
		}
		add("next_run_timestamp_seconds", 60, p.next)
		add("last_success_timestamp_seconds", 60, p.success)
		add("last_failure_timestamp_seconds", 60, p.failure)
		add("running_since_timestamp_seconds", 60, p.running)
		add("paused", 1, func(m int) int {
			if p.paused != nil && p.paused(m) {
				return 1
			}
			return 0
		})
	}
	return series
}

// at is a value that has been the minute m since then.
func at(m int) func(int) int { return during(m, minutes+1, func(int) int { return m }) }

func during(from, until int, value func(int) int) func(int) int {
	return func(m int) int {
		if m < from || m >= until {
			return none
		}
		return value(m)
	}
}

func stories() map[string]story {
	const week, task = 7 * 24 * 60, "LastcallTaskNotSucceeding"
	always, first, second := [2]int{0, minutes + 1}, [2]int{0, 35}, [2]int{36, minutes + 1}
	now, soon := func(m int) int { return m }, func(m int) int { return m + 1 }
	upTo := func(last int) func(int) int { return func(m int) int { return min(m, last) } }
	weekly := func(m int) int { return 30 + (m+week-30)/week*week } // at minute 30
	const shop, container = `service_name="shop"`, `namespace="n",pod="p",container="app"`
	info := `lastcall_info{` + shop + `,` + container + `}`
	exitCode := `kube_pod_container_status_last_terminated_exitcode{` + container + `}`
	restarts := `kube_pod_container_status_restarts_total{` + container + `}`
	terminated := func(reason string) string {
		return `kube_pod_container_status_terminated_reason{` + container + `,reason="` + reason + `"}`
	}
	return map[string]story{
		"healthy":                {series: fleet(pod{up: always, next: soon, success: now})},
		"fails for an hour":      {fleet(pod{up: always, next: soon, success: func(m int) int { return map[bool]int{true: m, false: 30}[m < 30 || m >= 90] }}), task, 48, 90},
		"never succeeded":        {fleet(pod{up: always, next: soon, failure: now}), task, 17, minutes},
		"hangs":                  {fleet(pod{up: always, next: soon, success: upTo(30), running: at(31)}), task, 49, minutes},
		"always running, fails":  {fleet(pod{up: always, next: soon, success: upTo(30), failure: now, running: now}), task, 48, minutes},
		"standby beside active":  {series: fleet(pod{up: always, next: soon, success: now}, pod{up: always, success: upTo(5), failure: at(6)})},
		"demoted":                {series: fleet(pod{up: always, next: during(0, 30, soon), success: upTo(30)})},
		"another replica ran it": {series: fleet(pod{up: always, next: weekly}, pod{up: first, next: weekly, success: at(30)})},
		"another's clock lags":   {series: fleet(pod{up: always, next: weekly, success: at(29)})},
		"rare, not yet due":      {series: fleet(pod{up: always, next: func(int) int { return week }})},
		"rare, restarted":        {series: fleet(pod{up: first, next: weekly, success: at(30)}, pod{up: second, next: weekly})},
		"rare, failed, restarted": {
			fleet(pod{up: first, next: weekly, failure: at(30)}, pod{up: second, next: weekly, success: at(150)}), task, 45, 150,
		},
		"rare, slot fell in a restart": {fleet(pod{up: [2]int{0, 30}, next: weekly}, pod{up: second, next: weekly}), task, 45, minutes},
		"rare and long":                {series: fleet(pod{up: always, next: weekly, running: during(30, 150, at(30)), success: at(150)})},
		"rescheduled":                  {series: fleet(pod{up: [2]int{0, 25}, next: weekly}, pod{up: always, next: during(25, minutes, func(int) int { return week })})},
		"paused": {series: fleet(pod{
			up: always, next: during(0, 40, soon), success: upTo(30), paused: func(m int) bool { return m >= 40 },
		})},
		"failing, then removed": {fleet(pod{up: first, next: soon, failure: now}), task, 17, 39},

		"unlabelled tasks": {map[string]string{`lastcall_other_tasks_troubled{` + shop + `}`: "0x29 2x59 0x90"}, "LastcallOtherTasksNotSucceeding", 45, 90},
		"unknown kind":     {map[string]string{`lastcall_actions_stranded{kind="export",` + shop + `}`: "0x29 2x59 0x90"}, "LastcallActionsStranded", 45, 90},
		"all standby": {map[string]string{
			`lastcall_role{role="active",pod="a",` + shop + `}`: "1x29 0x150",
			`lastcall_role{role="active",pod="b",` + shop + `}`: "0x89 1x90",
		}, "LastcallNoActiveReplica", 40, 90},
		"store down": {map[string]string{
			`lastcall_store_up{pod="a",` + shop + `}`: "0x180",
			`lastcall_store_up{pod="b",` + shop + `}`: "1x29 0x59 1x90",
		}, "LastcallStoreUnreachable", 35, 90},

		"exit 1, restarted": {map[string]string{info: "1x180", exitCode: "_x30 1x150", restarts: "0x29 1x150"}, "LastcallExitIncomplete", 30, 44},
		"exit 1, seen by a scrape": {map[string]string{
			info: "1x30 stale", `lastcall_unfinished{` + shop + `,` + container + `}`: "0x29 1 stale", terminated("Error"): "_x31 1 stale",
		}, "LastcallExitIncomplete", 30, 45},
		"deleted with an error": {map[string]string{info: "1x29 stale", terminated("Error"): "_x30 1 stale"}, "LastcallExitError", 30, 40},
		"deleted cleanly":       {series: map[string]string{info: "1x29 stale", terminated("Completed"): "_x30 1 stale"}},
		"exit 3, restarted":     {series: map[string]string{info: "1x180", exitCode: "_x30 3x150", restarts: "0x29 1x150"}},
		"not a lastcall pod":    {series: map[string]string{exitCode: "_x30 1x150", restarts: "0x29 1x150", terminated("Error"): "_x30 1 stale"}},
	}
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	type object = map[string]any
	var tests []object
	for name, s := range stories() {
		var input, checks []object
		for series, values := range s.series {
			input = append(input, object{"series": series, "values": values})
		}
		for m := range minutes {
			if s.alert != "" && (m == s.from || m == s.until) {
				continue // versions of Prometheus differ on whether a range includes its start
			}
			var firing []object
			if s.from < m && m < s.until {
				firing = append(firing, object{"labels": `{alertname="` + s.alert + `"}`, "value": 1})
			}
			checks = append(checks, object{"expr": `count by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": fmt.Sprint(m, "m"), "exp_samples": firing})
		}
		tests = append(tests, object{"name": name, "interval": "1m", "input_series": input, "promql_expr_test": checks})
	}
	rules, _ := filepath.Abs("alerts.yml")
	text, _ := json.Marshal(object{"rule_files": []string{rules}, "evaluation_interval": "1m", "tests": tests})
	file := filepath.Join(t.TempDir(), "test.json")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "", "test", "rules", file)
}
