-- Each task, with its latest claim.
CREATE TABLE IF NOT EXISTS lastcall_tasks (
    service   TEXT NOT NULL,
    name      TEXT NOT NULL,
    schedule  TEXT NOT NULL,                  -- '' until it is registered; '(removed...)' after
    mark      BIGINT NOT NULL,                -- slots up to here are used
    next      BIGINT NOT NULL,
    paused    BOOLEAN NOT NULL DEFAULT FALSE,
    triggered BOOLEAN NOT NULL DEFAULT FALSE,
    owed      BOOLEAN NOT NULL DEFAULT FALSE, -- slot is to be run, unless its holder ends it
    token     BIGINT NOT NULL DEFAULT 0,
    holder    TEXT,                           -- a lease, while the run lasts
    replica   TEXT NOT NULL DEFAULT '',
    release   TEXT NOT NULL DEFAULT '',
    slot      BIGINT NOT NULL DEFAULT 0,
    started   BIGINT NOT NULL DEFAULT 0,
    ended     BIGINT NOT NULL DEFAULT 0,
    outcome   TEXT NOT NULL DEFAULT '',
    error     TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (service, name)
);

CREATE INDEX IF NOT EXISTS lastcall_tasks_open ON lastcall_tasks (service)
    WHERE holder IS NOT NULL OR owed OR triggered OR paused;

-- The last runs of each task, in a ring. The row without a name keeps the
-- highest token of any task that has been deleted.
CREATE TABLE IF NOT EXISTS lastcall_runs (
    service TEXT NOT NULL,
    name    TEXT NOT NULL,
    place   BIGINT NOT NULL,
    token   BIGINT NOT NULL,
    replica TEXT NOT NULL,
    release TEXT NOT NULL,
    slot    BIGINT NOT NULL,
    started BIGINT NOT NULL,
    ended   BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    error   TEXT NOT NULL,
    PRIMARY KEY (service, name, place)
);
