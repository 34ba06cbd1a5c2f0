package vet

import (
	"go/ast"
	"go/constant"
	"go/types"
	"slices"
	"strings"
	"time"
)

func isCron(path string) bool {
	return path == "github.com/robfig/cron" || path == "gopkg.in/robfig/cron"
}

func isGocron(path string) bool {
	return path == "github.com/go-co-op/gocron" || path == "github.com/jasonlvhit/gocron"
}

func isScheduler(path string) bool { return isCron(path) || isGocron(path) }

// checkCron reports each job of another scheduler or, if the package adds none, the scheduler itself.
func (p *pkg) checkCron() {
	var schedulers []*ast.CallExpr
	jobs := 0
	for _, call := range calls(p.root) {
		c := p.callee(call)
		library, schedule := "robfig/cron", ""
		switch {
		case !isScheduler(c.path):
			continue
		case c.is(c.path, "New", "NewWithLocation", "NewScheduler"):
			schedulers = append(schedulers, call)
			continue
		case c.is(c.path, "Cron.AddFunc", "Cron.AddJob"):
			schedule = p.cronSchedule(call.Args[0])
		case c.is(c.path, "Cron.Schedule"):
			schedule = p.text(call.Args[0], "schedule")
		case c.is(c.path, "Scheduler.NewJob"):
			library, schedule = "gocron", p.gocronDefinition(call.Args[0])
		case c.is(c.path, "Scheduler.Do", "Scheduler.DoWithJobDetails", "Job.Do"):
			library, schedule = "gocron", p.gocronChain(call)
		default:
			continue
		}
		jobs++
		p.schedules = true
		p.report(call.Pos(), Cron, "this "+library+" job runs on every replica and release, outside the shutdown", "write "+periodicFunc(schedule))
	}
	if jobs == 0 {
		for _, call := range schedulers {
			p.report(call.Pos(), Cron, types.ExprString(call.Fun)+" makes a second scheduler, outside the shutdown",
				"take the *periodic.Scheduler in a constructor, and Add the jobs to it")
		}
	}
}

const someCron = "periodic.Cron(spec)"

func (p *pkg) cronSchedule(spec ast.Expr) string {
	if value := p.info.Types[spec].Value; value != nil {
		return "periodic.Cron(" + value.ExactString() + ")"
	}
	return "periodic.Cron(" + p.text(spec, "spec") + ")"
}

// gocronDefinition translates the first argument of gocron v2's NewJob.
func (p *pkg) gocronDefinition(e ast.Expr) string {
	if call, ok := e.(*ast.CallExpr); ok {
		switch c := p.callee(call); {
		case isGocron(c.path) && c.name == "DurationJob":
			return "periodic.Every(" + p.interval(call.Args[0]) + ")"
		case isGocron(c.path) && c.name == "CronJob":
			return p.cronSchedule(call.Args[0])
		}
	}
	return someCron
}

var gocronUnits = map[string]time.Duration{"Millisecond": time.Millisecond, "Second": time.Second, "Minute": time.Minute, "Hour": time.Hour}

// gocronChain translates gocron v1's s.Every(5).Minutes().Do(f), reading from the right.
func (p *pkg) gocronChain(do *ast.CallExpr) string {
	var unit time.Duration
	for call, ok := do, true; ok; call, ok = receiver(call).(*ast.CallExpr) {
		name := p.callee(call).name
		if u, ok := gocronUnits[strings.TrimSuffix(name, "s")]; ok {
			unit = u
		}
		if len(call.Args) != 1 || !slices.Contains([]string{"Every", "Cron", "CronWithSeconds"}, name) {
			continue
		}
		arg := p.info.Types[call.Args[0]]
		switch {
		case name != "Every":
			return p.cronSchedule(call.Args[0])
		case typeName(arg.Type) == "time.Duration":
			return "periodic.Every(" + p.interval(call.Args[0]) + ")"
		case arg.Value != nil && arg.Value.Kind() == constant.String:
			if d, err := time.ParseDuration(constant.StringVal(arg.Value)); err == nil {
				return "periodic.Every(" + goDuration(d) + ")"
			}
		case arg.Value != nil && arg.Value.Kind() == constant.Int && unit != 0:
			n, _ := constant.Int64Val(arg.Value)
			return "periodic.Every(" + goDuration(time.Duration(n)*unit) + ")"
		}
	}
	return someCron
}
