-- Triggers that witness every claim, every end and every change of a lease.
-- They run as their owner, since the replicas have no rights to these tables.
CREATE FUNCTION micros(t TIMESTAMPTZ) RETURNS BIGINT LANGUAGE sql
    RETURN extract(epoch FROM t) * 1000000;

CREATE TABLE audit_claims (
    id BIGSERIAL PRIMARY KEY, task TEXT, token BIGINT, slot BIGINT, holder TEXT, release TEXT,
    granted_from BIGINT, granted_to BIGINT,
    ended_from BIGINT DEFAULT 0, ended_to BIGINT DEFAULT 0, outcome TEXT DEFAULT ''
);
CREATE INDEX ON audit_claims (task, token);

CREATE FUNCTION audit_claim() RETURNS TRIGGER LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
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

CREATE TABLE audit_leases (
    id TEXT PRIMARY KEY, joined BIGINT, expires BIGINT, released BIGINT DEFAULT 0, revived BOOLEAN DEFAULT FALSE
);

CREATE FUNCTION audit_lease() RETURNS TRIGGER LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
    IF TG_OP = 'DELETE' THEN
        UPDATE audit_leases SET released = micros(statement_timestamp())
        WHERE id = OLD.id AND OLD.expires > micros(statement_timestamp());
    ELSE
        INSERT INTO audit_leases AS a VALUES (NEW.id, micros(statement_timestamp()), NEW.expires) ON CONFLICT (id) DO UPDATE
        SET expires = NEW.expires, revived = a.revived OR a.expires <= micros(statement_timestamp());
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON lastcall_replicas FOR EACH ROW EXECUTE FUNCTION audit_lease();

-- Every write to an operation.
CREATE TABLE audit_actions (
    id TEXT, was TEXT, state TEXT, old_token BIGINT, token BIGINT,
    live BOOLEAN, old_step BIGINT, checkpoint JSONB, result JSONB
);
CREATE TABLE audit_action_claims (LIKE audit_claims INCLUDING ALL);
CREATE TABLE audit_acks (id TEXT);

CREATE FUNCTION live(lease TEXT) RETURNS BOOLEAN LANGUAGE sql
    RETURN (SELECT expires > micros(statement_timestamp()) AND released = 0 FROM audit_leases WHERE id = lease);

CREATE FUNCTION audit_action() RETURNS TRIGGER LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
    INSERT INTO audit_actions VALUES (NEW.id, OLD.state, NEW.state, COALESCE(OLD.token, 0), NEW.token, live(NEW.holder),
        COALESCE((NULLIF(OLD.checkpoint, '')::JSONB ->> 'step')::BIGINT, 0),
        NULLIF(NEW.checkpoint, COALESCE(OLD.checkpoint, ''))::JSONB, NULLIF(NEW.result, COALESCE(OLD.result, ''))::JSONB);
    IF OLD.holder IS NOT NULL AND OLD.holder IS DISTINCT FROM NEW.holder THEN
        -- The outcomes are those of a task's claim.
        UPDATE audit_action_claims
        SET ended_from = micros(statement_timestamp()), ended_to = micros(clock_timestamp()), outcome = CASE
            WHEN NEW.state = 'succeeded' THEN 'succeeded'
            WHEN NEW.attempts > OLD.attempts THEN 'failed'
            WHEN live(OLD.holder) THEN 'cancelled'
            ELSE 'lost' END
        WHERE task = OLD.id AND token = OLD.token;
    END IF;
    IF NEW.holder IS NOT NULL AND OLD.holder IS DISTINCT FROM NEW.holder THEN
        INSERT INTO audit_action_claims (task, token, slot, holder, release, granted_from, granted_to)
        VALUES (NEW.id, NEW.token, COALESCE(OLD.due, NEW.due), NEW.holder, '', micros(statement_timestamp()), micros(clock_timestamp()));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON lastcall_actions FOR EACH ROW EXECUTE FUNCTION audit_action();
