-- Triggers that witness every claim, every end and every change of a lease.
CREATE FUNCTION micros(t TIMESTAMPTZ) RETURNS BIGINT LANGUAGE sql
    RETURN extract(epoch FROM t) * 1000000;

CREATE TABLE audit_claims (
    id BIGSERIAL PRIMARY KEY, task TEXT, token BIGINT, slot BIGINT, holder TEXT, release TEXT,
    granted_from BIGINT, granted_to BIGINT,
    ended_from BIGINT DEFAULT 0, ended_to BIGINT DEFAULT 0, outcome TEXT DEFAULT ''
);
CREATE INDEX ON audit_claims (task, token);

CREATE FUNCTION audit_claim() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
    IF NEW.holder IS NOT NULL THEN
        INSERT INTO audit_claims (task, token, slot, holder, release, granted_from, granted_to)
        VALUES (NEW.name, NEW.token, NEW.slot, NEW.holder, NEW.release, micros(statement_timestamp()), micros(clock_timestamp()));
    ELSE
        UPDATE audit_claims
        SET ended_from = micros(statement_timestamp()), ended_to = micros(clock_timestamp()), outcome = NEW.outcome
        WHERE task = OLD.name AND token = OLD.token;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER UPDATE ON lastcall_tasks FOR EACH ROW
    WHEN ((OLD.holder, OLD.token, OLD.outcome, OLD.ended) IS DISTINCT FROM (NEW.holder, NEW.token, NEW.outcome, NEW.ended))
    EXECUTE FUNCTION audit_claim();

CREATE TABLE audit_leases (id TEXT PRIMARY KEY, expires BIGINT, released BIGINT DEFAULT 0, revived BOOLEAN DEFAULT FALSE);

CREATE FUNCTION audit_lease() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
    IF TG_OP = 'DELETE' THEN
        -- Only its own replica deletes a lease by its id.
        UPDATE audit_leases SET released = micros(statement_timestamp())
        WHERE id = OLD.id AND current_query() LIKE '%WHERE id = $1';
    ELSE
        INSERT INTO audit_leases AS a VALUES (NEW.id, NEW.expires) ON CONFLICT (id) DO UPDATE
        SET expires = NEW.expires, revived = a.revived OR a.expires <= micros(statement_timestamp());
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON lastcall_replicas FOR EACH ROW EXECUTE FUNCTION audit_lease();
