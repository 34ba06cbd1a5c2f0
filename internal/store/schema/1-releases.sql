-- Times are microseconds since the Unix epoch, by the store's clock; 0 is never.

-- The active release of each service.
CREATE TABLE IF NOT EXISTS lastcall_services (
    service  TEXT PRIMARY KEY,
    active   TEXT NOT NULL,
    previous TEXT NOT NULL,
    promoted BIGINT NOT NULL
);

-- One lease for each replica. An id is never used twice.
CREATE TABLE IF NOT EXISTS lastcall_replicas (
    id      TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    release TEXT NOT NULL,
    role    TEXT NOT NULL,
    follows BOOLEAN NOT NULL, -- takes its role from lastcall_services
    started BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
