package store

// A task's crashes are the lost runs at the end of its history, less those whose
// error is marked. The error in a held task's row is the one to record if it is lost.
// One-off runs do not count either way, though their lines can push others out of the history.

// The errors of a run that was lost. Replicas of other releases read them, so
// their wording is part of the store's format.
const (
	Died             = "its process died or was cut off"
	GivenUp          = "the process died 5 times in a row while running it, so its slot is given up"
	PausedForCrashes = "the process died again while running it, so its slot is given up and it is paused"

	// The marks, which end an error.
	uncounted = "not counted as a crash"
	outlived  = "a later run lasted longer"
)

func addToError(note string) string {
	return `error = CASE error WHEN '' THEN '' ELSE error || '; ' END || '` + note + `'`
}

const (
	isUncounted   = `error LIKE '%` + uncounted + `'`
	isOutlived    = `error LIKE '%` + outlived + `'`
	isUnexplained = `outcome = '` + Lost + `' AND NOT ` + isUncounted
	isInARow      = isUnexplained + ` AND NOT ` + isOutlived

	unfinished = `outcome IN ('` + Lost + `', 'cancelled')`
	itsRuns    = ` FROM lastcall_runs r WHERE r.service = t.service AND r.name = t.name AND r.release NOT LIKE '%` + oneOffRelease + `'`
	itsLatest  = itsRuns + ` AND token > (SELECT COALESCE(MAX(token), 0)` + itsRuns + ` AND NOT ` + unfinished + `) AND `
	itsCount   = `(SELECT COUNT(*)` + itsLatest + isInARow + `)`

	// Uncounted and Crashes of a Task, whose Age is in nanoseconds.
	crashColumns = `holder IS NOT NULL AND ` + isUncounted + `,
		CASE WHEN ` + unfinished + ` THEN ` + itsCount + ` ELSE 0 END,
		CASE WHEN ` + unfinished + ` THEN (SELECT COUNT(*)` + itsLatest + isUnexplained + `) ELSE 0 END,
		CASE WHEN ` + unfinished + ` THEN (SELECT COALESCE(MAX(age), 0) * 1000
			FROM (SELECT ended - started AS age` + itsLatest + isUnexplained + ` ORDER BY token DESC LIMIT 2) AS ages) ELSE 0 END`

	claimsSeen = `{rows $1 ` + keys + `, seen bigint}`
)

var (
	uncountHeldSQL = updateTasks(claimsSeen, `token = seen AND `+held, `error = 'its lease ended, but not its process; `+uncounted+`'`)
	uncountLostSQL = `WITH found AS MATERIALIZED (SELECT (SELECT t.{address} FROM lastcall_runs t
			WHERE ` + sameKey + ` AND token = seen AND ` + isUnexplained + ` {skip locked t}) AS address FROM ` + claimsSeen + `)
		UPDATE lastcall_runs AS t SET ` + addToError(uncounted) + ` FROM found AS x WHERE t.{address} = x.address`
)

// Trial returns the writes of a trial under a claim of the task.
func (k Key) Trial(token int64) TrialWrites {
	const this = ` WHERE service = $1 AND name = $2 AND `
	with := func(sql string) Stmt { return SQL(sql, k.Service, k.Name, token) }
	return TrialWrites{
		Begun:     with(`UPDATE lastcall_tasks SET error = '', started = {now}` + this + `token = $3 AND ` + held),
		Cleared:   with(`UPDATE lastcall_runs SET ` + addToError(outlived) + this + `token < $3 AND ` + isInARow),
		Forgotten: with(`UPDATE lastcall_runs SET ` + addToError(uncounted) + this + `token < $3 AND ` + isUnexplained),
	}
}

// culpritFound is for when work has been given up, which explains the crashes so far.
// Other work keeps only its crashes in a row. If it waits for a trial it loses one of
// those too, so that it can run at once; but only once, since it may also be a culprit.
func (r *Replica) culpritFound() []Stmt {
	return []Stmt{
		SQL(`UPDATE lastcall_actions SET lapsed = lapsed || ';',
				crashes = CASE WHEN crashes = $2 AND holder IS NULL AND lapsed NOT LIKE '%;%' THEN crashes - 1 ELSE crashes END
			WHERE `+r.unlocked(`lapsed <> ''`), r.Service, int64(SuspectAt)),
		SQL(`WITH x AS MATERIALIZED (SELECT service AS svc, name AS task, (SELECT MAX(token)`+itsRuns+`) AS latest,
					`+noFleetRun+` AND `+itsCount+` = $2 AND NOT EXISTS (SELECT 1`+itsLatest+isUncounted+`) AS waits
				FROM lastcall_tasks t WHERE service = $1 AND (holder IS NOT NULL OR owed) AND `+unfinished+`)
			UPDATE lastcall_runs SET `+addToError(uncounted)+` WHERE {address} `+r.among(`SELECT t.{address} FROM x CROSS JOIN lastcall_runs t
				WHERE `+sameKey+` AND `+isUnexplained+` AND (`+isOutlived+` OR waits AND token = latest) {skip locked t}`),
			r.Service, int64(SuspectAt)),
	}
}
