module github.com/lastcall/lastcall/internal/bench

go 1.26.0

replace github.com/lastcall/lastcall => ../..

require (
	github.com/robfig/cron/v3 v3.0.1
	github.com/lastcall/lastcall v0.0.0-00010101000000-000000000000
)
