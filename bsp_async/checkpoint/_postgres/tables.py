"""The scripts that create a Postgres store, and that upgrade one of an older format."""

from __future__ import annotations

from .._queue.sql import AFTER_AN_OLDER_HOLDER, QUEUE_INDEXES
from .._sql import OLDER_TOKEN, OUTDATED_CLIENT, RESTING_STATUS, STORE_VERSION, UPGRADE_STATUSES
from .functions import FUNCTIONS
from .queue_functions import IN_BACKLOG, QUEUE_FUNCTIONS

_SINCE_FORMAT_1 = """
CREATE TABLE bsp_format (version integer NOT NULL);
INSERT INTO bsp_format VALUES (1);

CREATE TABLE bsp_threads (
    thread text COLLATE "C" PRIMARY KEY, thread_id text NOT NULL, graph text, owner text,
    status text, cancel_requested boolean NOT NULL,
    created_at float8 NOT NULL, updated_at float8 NOT NULL,
    token text, holder text, expires_at float8
) WITH (fillfactor = 70);
CREATE INDEX bsp_threads_by_owner ON bsp_threads USING hash (owner) WHERE owner IS NOT NULL;

CREATE TABLE bsp_checkpoints (
    thread text COLLATE "C", ns_key text COLLATE "C", id text COLLATE "C", ns text NOT NULL,
    parent_id text COLLATE "C", base_id text COLLATE "C" NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (thread, ns_key, id)
);

CREATE TABLE bsp_records (
    thread text COLLATE "C", ns_key text COLLATE "C", checkpoint_id text COLLATE "C",
    record_key text COLLATE "C", name text NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (thread, ns_key, checkpoint_id, record_key)
);
"""

_SINCE_FORMAT_2 = f"""
-- Not unique, or two statements that void the same attempt would wait for each other.
CREATE TABLE bsp_voided (attempt bigint NOT NULL, voided_at float8 NOT NULL);
CREATE INDEX bsp_voided_by_attempt ON bsp_voided (attempt);

-- A table with no key needs this to be changed in a database that has logical replication.
ALTER TABLE bsp_voided REPLICA IDENTITY FULL;
ALTER TABLE bsp_format REPLICA IDENTITY FULL;

CREATE INDEX bsp_threads_by_status ON bsp_threads ({RESTING_STATUS}, thread);
"""

_SCHEDULE = """
CREATE TABLE bsp_schedule (
    thread text COLLATE "C" PRIMARY KEY, graph text COLLATE "C" NOT NULL, wake_at float8,
    due_at float8, next_id text COLLATE "C", has_signals boolean NOT NULL
-- Workers read the head of its index, where dead rows would pile up between the usual vacuums.
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
"""

_FINISH = f"""
DROP TABLE IF EXISTS bsp_queue;  -- format 2 had one of another shape, always empty
CREATE TABLE bsp_queue (
    seq bigint GENERATED ALWAYS AS IDENTITY, id text COLLATE "C" PRIMARY KEY,
    thread text COLLATE "C" NOT NULL, graph text COLLATE "C" NOT NULL, kind text NOT NULL,
    key text COLLATE "C", state text NOT NULL, token text, created_at float8 NOT NULL,
    due_at float8 NOT NULL, checkpoint_id text, reason text, settings bytea NOT NULL,
    data bytea NOT NULL
);
{";".join(QUEUE_INDEXES)};
CREATE INDEX bsp_backlog ON bsp_queue (graph) WHERE {IN_BACKLOG};
{QUEUE_FUNCTIONS}
{FUNCTIONS}
UPDATE bsp_format SET version = {STORE_VERSION};
"""

# Format 1's functions and its column `attempt` stay, so that older replicas can finish their runs.
_FROM_FORMAT_1 = f"""
ALTER TABLE bsp_threads ALTER attempt SET DEFAULT 0;

{UPGRADE_STATUSES};
"""

# An older replica would go on by the old rules. It is known by its tokens.
_FOR_OLDER_REPLICAS = f"""
CREATE OR REPLACE FUNCTION bsp_outdated() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE '{OUTDATED_CLIENT}';
END $$;
DROP TRIGGER IF EXISTS bsp_outdated ON bsp_threads;
CREATE TRIGGER bsp_outdated BEFORE INSERT OR UPDATE OF token ON bsp_threads
FOR EACH ROW WHEN ({OLDER_TOKEN % "NEW"}) EXECUTE FUNCTION bsp_outdated();

CREATE FUNCTION bsp_reschedule() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    {AFTER_AN_OLDER_HOLDER};
    RETURN NULL;
END $$;
CREATE TRIGGER bsp_reschedule AFTER UPDATE OF status ON bsp_threads
FOR EACH ROW WHEN ({OLDER_TOKEN % "OLD"}) EXECUTE FUNCTION bsp_reschedule();
"""

# Whoever could use the store still can.
_COPY_GRANTS = """
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT grantee, privilege_type, 'bsp_voided, bsp_queue, bsp_schedule' AS target
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'bsp_threads'::regclass
        UNION ALL
        SELECT grantee, privilege_type, 'FUNCTION ' || added.oid::regprocedure
        FROM pg_proc added, pg_proc old_one,
            aclexplode(coalesce(old_one.proacl, acldefault('f', old_one.proowner)))
        WHERE old_one.oid = 'bsp_change_vN'::regproc
            AND added.pronamespace = old_one.pronamespace AND added.proname ~ '^bsp_.*_v3$'
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', given.privilege_type, given.target,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
END $$;
"""

# Each starts with a CREATE TABLE, at which all but the first process to run it give up.
CREATE = _SINCE_FORMAT_1 + _SINCE_FORMAT_2 + _SCHEDULE + _FINISH
_TO_FORMAT_3 = _FINISH + _FOR_OLDER_REPLICAS + _COPY_GRANTS
UPGRADES = {
    1: _SCHEDULE + _FROM_FORMAT_1 + _SINCE_FORMAT_2 + _TO_FORMAT_3.replace("_vN", "_v1"),
    2: _SCHEDULE + _TO_FORMAT_3.replace("_vN", "_v2"),
}
