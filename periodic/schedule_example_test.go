package periodic_test

import (
	"fmt"
	"time"

	"github.com/lastcall/lastcall/periodic"
)

func ExampleEvery() {
	// Replicas that start at different moments agree on the slot.
	s := periodic.Every(15 * time.Minute)
	fmt.Println(s.Next(time.Date(2027, 1, 4, 9, 2, 0, 0, time.UTC)))
	fmt.Println(s.Next(time.Date(2027, 1, 4, 9, 11, 30, 0, time.UTC)))
	// Output:
	// 2027-01-04 09:15:00 +0000 UTC
	// 2027-01-04 09:15:00 +0000 UTC
}

func ExampleCron() {
	// 18:00 on the last weekday of each month.
	s := periodic.Cron("CRON_TZ=Europe/Berlin 0 18 LW * *")
	fmt.Println(s.Next(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)).Format(time.RFC1123))
	// Output: Fri, 29 Jan 2027 18:00:00 CET
}

func ExampleParse() {
	for _, text := range []string{"90 minutes", "@delay 500ms", `"0 9 * * mon-fri"`, "*/90 * * * *"} {
		s, err := periodic.Parse(text)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(s)
	}
	// Output:
	// @every 1h30m
	// @delay 500ms
	// 0 9 * * MON-FRI
	// schedule "*/90 * * * *": minute: the step 90 is wider than the field's 60 values: use @every 90m
}

func ExampleUpcoming() {
	s := periodic.Cron("CRON_TZ=America/New_York 30 2 * * *")
	firings, err := periodic.Upcoming(s, nil, time.Date(2027, 3, 13, 0, 0, 0, 0, time.UTC), 3)
	if err != nil {
		fmt.Println(err)
	}
	for _, f := range firings {
		fmt.Println(f.Time.Format("Jan 2 15:04"), "moved:", f.MovedFrom != "")
	}
	// Output:
	// Mar 13 02:30 moved: false
	// Mar 14 03:00 moved: true
	// Mar 15 02:30 moved: false
}
