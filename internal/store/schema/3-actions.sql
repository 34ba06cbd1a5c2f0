-- Each operation, with its latest claim. Input, checkpoint and result are JSON.
CREATE TABLE IF NOT EXISTS lastcall_actions (
    id         TEXT PRIMARY KEY,
    service    TEXT NOT NULL,
    kind       TEXT NOT NULL,
    state      TEXT NOT NULL,
    created    BIGINT NOT NULL,
    due        BIGINT NOT NULL,                -- its place in the queue
    started    BIGINT NOT NULL DEFAULT 0,
    ended      BIGINT,                         -- set while the state is final
    token      BIGINT NOT NULL DEFAULT 0,
    holder     TEXT,                           -- a lease, while it is running
    excused    BOOLEAN NOT NULL DEFAULT FALSE, -- the end of that lease is no crash
    lapsed     TEXT NOT NULL DEFAULT '',       -- until it ends: lease(age) for each crash, and a semicolon for each culprit
    crashes    BIGINT NOT NULL DEFAULT 0,
    attempts   BIGINT NOT NULL DEFAULT 0,      -- those that have ended and count
    saves      BIGINT NOT NULL DEFAULT 0,      -- orders the holder's writes
    done       BIGINT NOT NULL DEFAULT 0,
    total      BIGINT NOT NULL DEFAULT 0,
    message    TEXT NOT NULL DEFAULT '',
    error      TEXT NOT NULL DEFAULT '',
    key        TEXT,
    input      TEXT NOT NULL,
    checkpoint TEXT NOT NULL DEFAULT '',
    result     TEXT NOT NULL DEFAULT ''
);

CREATE UNIQUE INDEX IF NOT EXISTS lastcall_actions_key ON lastcall_actions (service, kind, key)
    WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS lastcall_actions_pending ON lastcall_actions (service, kind, due, created)
    WHERE state = 'pending';
CREATE INDEX IF NOT EXISTS lastcall_actions_held ON lastcall_actions (service, holder)
    WHERE holder IS NOT NULL;
CREATE INDEX IF NOT EXISTS lastcall_actions_lapsed ON lastcall_actions (service)
    WHERE lapsed <> '';
CREATE INDEX IF NOT EXISTS lastcall_actions_ended ON lastcall_actions (service, kind, state, ended)
    WHERE ended IS NOT NULL;

-- For each kind and final state: its retention, and how many operations ended
-- up to a time, so that only the later ones need counting.
CREATE TABLE IF NOT EXISTS lastcall_action_tallies (
    service   TEXT NOT NULL,
    kind      TEXT NOT NULL,
    state     TEXT NOT NULL,
    retention BIGINT NOT NULL,
    upto      BIGINT NOT NULL DEFAULT 0,
    tally     BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (service, kind, state)
);

-- The kinds that each replica can run.
CREATE TABLE IF NOT EXISTS lastcall_action_kinds (
    lease TEXT NOT NULL,
    kind  TEXT NOT NULL,
    PRIMARY KEY (lease, kind)
);
