package store

// A task's crashes are the lost runs at the end of its history, but for those
// that are excused. While a task is held, its row's error is the one that its run
// would get if it were lost.

// The errors of a run that was lost.
const (
	Died             = "its process died or was cut off"
	GivenUp          = "the process died 5 times in a row while running it, so its slot is given up"
	PausedForCrashes = "the process died again while running it, so its slot is given up and it is paused"

	excuse = "not counted as a crash"
)

const (
	isExcused = `error LIKE '%` + excuse + `'`
	addExcuse = `error = CASE error WHEN '' THEN '' ELSE error || '; ' END || '` + excuse + `'`
	isCrash   = `outcome = '` + Lost + `' AND NOT ` + isExcused

	itsRuns    = ` FROM lastcall_runs r WHERE r.service = t.service AND r.name = t.name`
	unfinished = `outcome IN ('` + Lost + `', 'cancelled')`
	itsCrashes = itsRuns + ` AND ` + isCrash + ` AND token > (SELECT COALESCE(MAX(token), 0)` + itsRuns + ` AND NOT ` + unfinished + `)`

	// Excused and Crashes of a Task.
	crashColumns = `holder IS NOT NULL AND ` + isExcused + `,
		CASE WHEN ` + unfinished + ` THEN (SELECT COUNT(*)` + itsCrashes + `) ELSE 0 END,
		CASE WHEN ` + unfinished + ` THEN COALESCE((SELECT ended - started` + itsCrashes + ` ORDER BY token DESC LIMIT 1), 0) ELSE 0 END`

	claimsSeen    = `{rows $1 ` + keys + `, seen bigint}`
	excuseLostSQL = `WITH found AS MATERIALIZED (SELECT (SELECT t.{address} FROM lastcall_runs t
			WHERE ` + sameKey + ` AND token = seen AND ` + isCrash + ` {skip locked t}) AS address FROM ` + claimsSeen + `)
		UPDATE lastcall_runs AS t SET ` + addExcuse + ` FROM found AS x WHERE t.{address} = x.address`
)

var excuseHeldSQL = updateTasks(claimsSeen, `token = seen AND `+held, `error = 'its lease ended, but not its process; `+excuse+`'`)

// Begun is the statement for [Hold.Begin] that makes a crash count against a claim.
func Begun(k Key, token int64) Stmt {
	return SQL(`UPDATE lastcall_tasks SET error = '', started = {now} WHERE service = $1 AND name = $2 AND token = $3 AND `+held, k.Service, k.Name, token)
}

// Cleared is the statement for [Hold.Begin] that excuses the crashes before a claim.
func Cleared(k Key, token int64) Stmt {
	return SQL(`UPDATE lastcall_runs SET `+addExcuse+` WHERE service = $1 AND name = $2 AND token < $3 AND `+isCrash, k.Service, k.Name, token)
}
