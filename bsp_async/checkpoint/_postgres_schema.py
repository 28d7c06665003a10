"""The tables of a Postgres store, and the two functions through which they are used.

Each batch of requests is one call, so one statement and one transaction. A client that freezes
holds no lock, nothing is kept in the session, and the server keeps the plans even behind a pooler.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from bsp_async.checkpoint._codec import FORMAT_VERSION
from bsp_async.checkpoint._sql import Replace, Write

NOW = "date_part('epoch', clock_timestamp())"

# A plan cached while a table was still small must not scan it once it has grown.
_SETTINGS = "SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan"

CREATE = f"""
SELECT pg_advisory_xact_lock({int.from_bytes(b"bspasync")});

CREATE TABLE bsp_format (version integer NOT NULL);
INSERT INTO bsp_format VALUES ({FORMAT_VERSION});

CREATE TABLE bsp_threads (
    thread text COLLATE "C" PRIMARY KEY, thread_id text NOT NULL, graph text, owner text,
    status text, cancel_requested boolean NOT NULL,
    created_at float8 NOT NULL, updated_at float8 NOT NULL,
    token text, holder text, expires_at float8, attempt bigint NOT NULL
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

CREATE FUNCTION bsp_load_v1(requests jsonb)
RETURNS TABLE (request integer, id text, parent_id text, base_id text, data bytea)
LANGUAGE plpgsql STABLE {_SETTINGS} AS $$
DECLARE
    r jsonb;
    head record;
BEGIN
    FOR n IN 0 .. jsonb_array_length(requests) - 1 LOOP
        r := requests->n;
        SELECT c.id, c.base_id INTO head FROM bsp_checkpoints c
        WHERE thread = r->>0 AND ns_key = r->>1
            AND c.id BETWEEN coalesce(r->>2, '') AND coalesce(r->>2, chr(127))
        ORDER BY c.id DESC LIMIT 1;
        CONTINUE WHEN NOT FOUND;
        RETURN QUERY
            SELECT n, c.id, c.parent_id, c.base_id, c.data FROM bsp_checkpoints c
            WHERE thread = r->>0 AND ns_key = r->>1 AND c.base_id = head.base_id
                AND c.id BETWEEN least(head.base_id, head.id) AND head.id
            UNION ALL
            SELECT n, name, NULL, NULL, d.data FROM bsp_records d
            WHERE thread = r->>0 AND ns_key = r->>1 AND checkpoint_id = head.id;
    END LOOP;
END $$;

-- A request is [kind, thread, token, ...]. Its data is a start and a length in `blob`.
CREATE FUNCTION bsp_change_v1(requests jsonb, blob bytea, this_attempt bigint)
RETURNS jsonb LANGUAGE plpgsql {_SETTINGS} AS $$
DECLARE
    r jsonb; x jsonb; rows jsonb; result jsonb; results jsonb[] := '{{}}';
    kind text; key text; mine text; clock float8; held boolean;
    t bsp_threads;
BEGIN
    FOR n IN 0 .. jsonb_array_length(requests) - 1 LOOP
        r := requests->n; kind := r->>0; key := r->>1; mine := r->>2;
        clock := {NOW}; result := 'null'; rows := '[]';

        IF kind = 'Write' THEN
            -- `attempt` refuses a write that was given up for lost and arrives after a later one.
            UPDATE bsp_threads SET updated_at = clock, graph = coalesce(r->>3, graph),
                status = coalesce(status, 'stopped'), attempt = this_attempt
            WHERE thread = key AND token = mine AND attempt <= this_attempt;
            held := FOUND; result := to_jsonb(held);
            IF held THEN
                FOR i IN 0 .. jsonb_array_length(r->4) - 1 LOOP
                    x := r->4->i;
                    DELETE FROM bsp_records
                    WHERE thread = key AND ns_key = x->>0 AND checkpoint_id = x->>1;
                END LOOP;
                FOR x IN SELECT jsonb_array_elements(r->5) LOOP
                    DELETE FROM bsp_records WHERE thread = key AND ns_key = x->>0
                        AND checkpoint_id = x->>1 AND record_key = x->>2;
                END LOOP;
                IF r->7 <> '[]' THEN
                    INSERT INTO bsp_records
                    SELECT key, e->>0, e->>1, e->>2, e->>3, substr(blob, (e->4)::int, (e->5)::int)
                    FROM jsonb_array_elements(r->7) e
                    ON CONFLICT (thread, ns_key, checkpoint_id, record_key)
                    DO UPDATE SET data = excluded.data;
                END IF;
                rows := r->6;
            END IF;

        ELSIF kind = 'Claim' THEN
            LOOP
                SELECT * INTO t FROM bsp_threads WHERE thread = key FOR UPDATE;
                EXIT WHEN FOUND;
                INSERT INTO bsp_threads VALUES (key, r->>5, r->>3, r->>6, NULL, false, clock, clock,
                    mine, r->>7, clock + (r->4)::float8, 0) ON CONFLICT DO NOTHING;
                EXIT WHEN FOUND;
            END LOOP;
            IF t.thread IS NULL OR t.token = mine AND t.status IS NULL THEN
                result := '[true, null]';
            ELSE
                IF t.token = mine THEN  -- a repeat, whose first answer was lost
                    t.token := NULL;
                END IF;
                clock := {NOW};
                held := t.token IS NULL OR t.expires_at < clock OR t.token = coalesce(r->>8, '');
                IF held THEN
                    UPDATE bsp_threads SET token = mine, holder = r->>7, cancel_requested = false,
                        expires_at = clock + (r->4)::float8, attempt = 0,
                        status = CASE WHEN t.token IS NULL THEN status ELSE 'stopped' END
                    WHERE thread = key;
                END IF;
                result := jsonb_build_array(held, jsonb_build_array(
                    t.thread_id, t.graph, t.owner, t.status, t.cancel_requested,
                    t.created_at, t.updated_at, t.token, t.holder, t.expires_at < clock));
            END IF;

        ELSIF kind = 'Release' THEN
            IF r->>4 IS NULL THEN
                DELETE FROM bsp_threads WHERE thread = key AND token = mine AND status IS NULL;
                UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL
                WHERE thread = key AND token = mine;
            ELSE
                UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL,
                    status = r->>4, updated_at = clock, graph = coalesce(r->>3, graph)
                WHERE thread = key AND token = mine;
            END IF;

        ELSIF kind = 'Renew' THEN
            -- A lease with most of its time left is not written, so most ticks only read.
            UPDATE bsp_threads SET expires_at = clock + (r->3)::float8
            WHERE thread = key AND token = mine AND expires_at < clock + (r->3)::float8 * 0.8;
            SELECT to_jsonb(cancel_requested) INTO result FROM bsp_threads
            WHERE thread = key AND token = mine;

        ELSIF kind = 'Cancel' THEN
            UPDATE bsp_threads SET cancel_requested = true WHERE thread = key AND token = mine;
            result := to_jsonb(FOUND);

        ELSIF kind = 'Replace' THEN
            UPDATE bsp_threads SET attempt = this_attempt
            WHERE thread = key AND token = mine AND attempt <= this_attempt;
            held := FOUND;
            IF held THEN
                rows := r->3;
                DELETE FROM bsp_checkpoints WHERE thread = key;
                DELETE FROM bsp_records WHERE thread = key AND (ns_key, checkpoint_id)
                    NOT IN (SELECT e->>0, e->>1 FROM jsonb_array_elements(rows) e);
                DELETE FROM bsp_threads WHERE thread = key AND rows = '[]';
            END IF;
            -- Removing a thread twice, after a lost answer, is no error.
            result := to_jsonb(held OR r->3 = '[]'
                AND NOT EXISTS (SELECT FROM bsp_threads WHERE thread = key));
        END IF;

        FOR i IN 0 .. jsonb_array_length(rows) - 1 LOOP
            x := rows->i;
            INSERT INTO bsp_checkpoints VALUES (key, x->>0, x->>1, x->>2, x->>3, x->>4,
                substr(blob, (x->5)::int, (x->6)::int)) ON CONFLICT DO NOTHING;
        END LOOP;
        results := array_append(results, result);
    END LOOP;
    RETURN to_jsonb(results);
END $$;
"""

# Cast to and from text, so that it makes no difference which JSON codec a given pool has.
CHANGE = "SELECT bsp_change_v1($1::text::jsonb, $2, $3)::text"
LOAD = "SELECT * FROM bsp_load_v1($1::text::jsonb)"


def change_arguments(requests: Sequence[Any]) -> tuple[str, bytes]:
    """The requests as JSON, and their data end to end."""
    blob = bytearray()

    def located(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        placed = []
        for *columns, data in rows:
            placed.append((*columns, len(blob) + 1, len(data)))
            blob.extend(data)
        return placed

    encoded: list[tuple[Any, ...]] = []
    for request in requests:
        fields: tuple[Any, ...] = request
        if type(request) is Write:
            fields = (*request[:5], located(request.checkpoints), located(request.records))
        elif type(request) is Replace:
            fields = (*request[:2], located(request.checkpoints))
        encoded.append((type(request).__name__, *fields))
    return json.dumps(encoded), bytes(blob)
