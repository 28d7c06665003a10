"""The functions through which a Postgres store is used, and how they are called.

Each batch of requests is one call, so one statement and one transaction. A client that freezes
holds no lock, nothing is kept in the session, and the server keeps the plans even behind a pooler.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .._sql import Replace, Write

NOW = "date_part('epoch', clock_timestamp())"

# A plan cached while a table was still small must not scan it once it has grown.
_SETTINGS = "SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan"

_VOIDED_SECONDS = 24 * 3600  # far longer than any link or pooler holds a message back

FUNCTIONS = f"""
-- `home` is the schema of the tables, and becomes the search_path until the statement ends.

CREATE FUNCTION bsp_load_v2(home text, requests jsonb)
RETURNS TABLE (request integer, id text, parent_id text, base_id text, data bytea)
LANGUAGE plpgsql STABLE {_SETTINGS} AS $$
DECLARE
    r jsonb;
    head record;
BEGIN
    PERFORM set_config('search_path', home, true);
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

-- Below, `r` is a request: [kind, thread, token, ...], with the fields of its class in _sql.py.
-- A row's data is a start and a length in `blob`.

CREATE FUNCTION bsp_insert_v2(key text, rows jsonb, blob bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bsp_checkpoints
    SELECT key, e->>0, e->>1, e->>2, e->>3, e->>4, substr(blob, (e->5)::int, (e->6)::int)
    FROM jsonb_array_elements(rows) e ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE FUNCTION bsp_resting_v2(status text, cancel_requested boolean)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN cancel_requested AND status = 'stopped' THEN 'cancelled' ELSE status END
$$;

CREATE FUNCTION bsp_write_v2(key text, mine text, r jsonb, blob bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE bsp_threads SET updated_at = {NOW}, graph = coalesce(r->>3, graph),
        status = bsp_resting_v2(r->>4, cancel_requested)
    WHERE thread = key AND token = mine;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    FOR i IN 0 .. jsonb_array_length(r->5) - 1 LOOP
        DELETE FROM bsp_records
        WHERE thread = key AND ns_key = r->5->i->>0 AND checkpoint_id = r->5->i->>1;
    END LOOP;
    FOR i IN 0 .. jsonb_array_length(r->6) - 1 LOOP
        DELETE FROM bsp_records WHERE thread = key AND ns_key = r->6->i->>0
            AND checkpoint_id = r->6->i->>1 AND record_key = r->6->i->>2;
    END LOOP;
    IF r->8 <> '[]' THEN
        INSERT INTO bsp_records
        SELECT key, e->>0, e->>1, e->>2, e->>3, substr(blob, (e->4)::int, (e->5)::int)
        FROM jsonb_array_elements(r->8) e
        ON CONFLICT (thread, ns_key, checkpoint_id, record_key) DO UPDATE SET data = excluded.data;
    END IF;
    RETURN r->7 = '[]' OR bsp_insert_v2(key, r->7, blob);
END $$;

CREATE FUNCTION bsp_replace_v2(key text, mine text, rows jsonb, blob bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM bsp_threads WHERE thread = key AND token = mine FOR UPDATE;
    IF NOT FOUND THEN  -- removing a thread twice, after a lost answer, is no error
        RETURN rows = '[]' AND NOT EXISTS (SELECT FROM bsp_threads WHERE thread = key);
    END IF;
    DELETE FROM bsp_checkpoints WHERE thread = key;
    DELETE FROM bsp_records WHERE thread = key
        AND (ns_key, checkpoint_id) NOT IN (SELECT e->>0, e->>1 FROM jsonb_array_elements(rows) e);
    DELETE FROM bsp_threads WHERE thread = key AND rows = '[]';
    RETURN bsp_insert_v2(key, rows, blob);
END $$;

CREATE FUNCTION bsp_claim_v2(key text, mine text, r jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    t bsp_threads; clock float8; granted boolean;
BEGIN
    LOOP
        SELECT * INTO t FROM bsp_threads WHERE thread = key FOR UPDATE;
        clock := {NOW};
        EXIT WHEN FOUND;
        INSERT INTO bsp_threads VALUES (key, r->>5, r->>3, r->>6, NULL, false, clock, clock,
            mine, r->>7, clock + (r->4)::float8) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN '[true, null]';
        END IF;
    END LOOP;
    IF t.token = mine THEN  -- a repeat, whose first answer was lost
        t.token := NULL;
    END IF;
    granted := t.token IS NULL OR t.expires_at < clock OR t.token = coalesce(r->>8, '');
    IF granted THEN
        UPDATE bsp_threads SET token = mine, holder = r->>7, expires_at = clock + (r->4)::float8,
            cancel_requested = cancel_requested AND token IS NOT DISTINCT FROM mine
        WHERE thread = key;
    END IF;
    IF t.token IS NULL AND t.status IS NULL THEN  -- and that first claim had made the thread
        RETURN '[true, null]';
    END IF;
    RETURN jsonb_build_array(granted, jsonb_build_array(
        t.thread_id, t.graph, t.owner, t.status, t.cancel_requested,
        t.created_at, t.updated_at, t.token, t.holder, t.expires_at < clock));
END $$;

CREATE FUNCTION bsp_void_v2(attempts jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM bsp_voided WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM bsp_voided WHERE voided_at < {NOW} - {_VOIDED_SECONDS}
        FOR UPDATE SKIP LOCKED));
    INSERT INTO bsp_voided SELECT e::bigint, {NOW} FROM jsonb_array_elements_text(attempts) e;
END $$;

CREATE FUNCTION bsp_change_v2(
    home text, requests jsonb, blob bytea, this_attempt bigint, given_up jsonb
) RETURNS jsonb LANGUAGE plpgsql {_SETTINGS} AS $$
DECLARE
    r jsonb; key text; mine text; result jsonb; results jsonb[] := '{{}}';
BEGIN
    PERFORM set_config('search_path', home, true);
    IF given_up <> '[]' THEN
        PERFORM bsp_void_v2(given_up);
    END IF;
    FOR n IN 0 .. jsonb_array_length(requests) - 1 LOOP
        r := requests->n; key := r->>1; mine := r->>2; result := NULL;
        CASE r->>0
        WHEN 'Write' THEN
            result := to_jsonb(bsp_write_v2(key, mine, r, blob));
        WHEN 'Replace' THEN
            result := to_jsonb(bsp_replace_v2(key, mine, r->3, blob));
        WHEN 'Claim' THEN
            result := bsp_claim_v2(key, mine, r);
        WHEN 'Release' THEN
            IF r->>4 IS NULL THEN
                DELETE FROM bsp_threads
                WHERE thread = key AND token = mine AND coalesce(r->>5, status) IS NULL;
                UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL,
                    status = bsp_resting_v2(coalesce(r->>5, status), cancel_requested)
                WHERE thread = key AND token = mine;
            ELSE
                UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL,
                    status = bsp_resting_v2(r->>4, cancel_requested),
                    updated_at = {NOW}, graph = coalesce(r->>3, graph)
                WHERE thread = key AND token = mine;
            END IF;
        WHEN 'Renew' THEN
            -- A lease with most of its time left is not written, so most ticks only read.
            UPDATE bsp_threads SET expires_at = {NOW} + (r->3)::float8
            WHERE thread = key AND token = mine AND expires_at < {NOW} + (r->3)::float8 * 0.8;
            SELECT to_jsonb(cancel_requested) INTO result FROM bsp_threads
            WHERE thread = key AND token = mine;
        WHEN 'Cancel' THEN
            UPDATE bsp_threads SET cancel_requested = true, status = bsp_resting_v2(status, true)
            WHERE thread = key AND token = mine;
            result := to_jsonb(FOUND);
        END CASE;
        results := array_append(results, result);
    END LOOP;
    -- Last, with the threads' rows locked: whatever overtook this attempt has committed by now.
    IF EXISTS (SELECT FROM bsp_voided WHERE attempt = this_attempt) THEN
        RAISE 'This request was given up for lost, and has no effect';
    END IF;
    RETURN to_jsonb(results);
END $$;
"""

# Cast to and from text, so that it makes no difference which JSON codec a given pool has.
CHANGE = (
    "SELECT bsp_change_v2::text "
    "FROM {schema}bsp_change_v2($1, $2::text::jsonb, $3, $4, $5::text::jsonb)"
)
LOAD = "SELECT * FROM {schema}bsp_load_v2($1, $2::text::jsonb)"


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
            fields = (*request[:6], located(request.checkpoints), located(request.records))
        elif type(request) is Replace:
            fields = (*request[:2], located(request.checkpoints))
        encoded.append((type(request).__name__, *fields))
    return json.dumps(encoded), bytes(blob)
