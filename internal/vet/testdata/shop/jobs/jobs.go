package jobs

import (
	"log"
	"time"

	gocron1 "github.com/go-co-op/gocron"
	"github.com/go-co-op/gocron/v2"
	"github.com/robfig/cron/v3"
)

const nightly = "0 3 * * *"

func work() {}

func Robfig(spec string) {
	c := cron.New()
	c.AddFunc(nightly, work) // want cron: robfig/cron .*periodic.Cron\("0 3 \* \* \*"\)
	c.AddFunc(spec, func() { // want cron: periodic.Cron\(spec\)
		log.Fatal("no") // want exit: log.Fatal
	})
	parsed, _ := cron.ParseStandard(spec)
	c.Schedule(parsed, nil) // want cron: Func\(name, parsed, run\)
}

func Gocron(old *gocron1.Scheduler, s gocron.Scheduler) {
	old.Every(5).Minutes().Do(work) // want cron: gocron .*Every\(5\*time.Minute\)
	old.Every("90m").Do(work)       // want cron: Every\(90\*time.Minute\)
	old.Every(time.Hour).Do(work)   // want cron: Every\(time.Hour\)
	old.Every(1).Day().Do(work)     // want cron: Cron\(spec\)
	old.Cron("@daily").Do(work)     // want cron: Cron\("@daily"\)

	s.NewJob(gocron.DurationJob(10*time.Second), gocron.NewTask(work)) // want cron: Every\(10\*time.Second\)
	s.NewJob(gocron.CronJob(nightly, false), gocron.NewTask(work))     // want cron: Cron\("0 3
}
