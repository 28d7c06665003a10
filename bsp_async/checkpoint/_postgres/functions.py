"""The functions through which a Postgres store is used, and how they are called.

Each batch of requests is one call, so one statement and one transaction. A client that freezes
holds no lock, nothing depends on the session, and the server keeps the plans even behind a pooler.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .._queue.contract import SPENT_SIGNAL_SECONDS
from .._requests import (
    ENTRY_GONE,
    HAS_SIGNALS,
    IS_CANCELLED,
    LOST,
    RELEASED,
    SIGNALLED,
    WRITTEN,
    Add,
    Replace,
    Write,
)
from .queue_functions import NOW

# A plan cached while a table was still small must not scan it once it has grown.
_SETTINGS = "SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan"

_VOIDED_SECONDS = 24 * 3600  # far longer than any link or pooler holds a message back

FUNCTIONS = f"""
-- `home` is the schema of the tables, and becomes the search_path until the statement ends.

CREATE FUNCTION bsp_load_v3(home text, requests jsonb)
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
                AND c.id BETWEEN least(greatest(head.base_id, r->>3), head.id) AND head.id
            UNION ALL
            SELECT n, name, NULL, NULL, d.data FROM bsp_records d
            WHERE thread = r->>0 AND ns_key = r->>1 AND checkpoint_id = head.id;
    END LOOP;
END $$;

-- Below, `r` is a request: [kind, thread, token, ...], with its fields as in _requests.py.
-- A row's data is a start and a length in `blob`.

CREATE FUNCTION bsp_insert_v3(key text, rows jsonb, blob bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bsp_checkpoints
    SELECT key, e->>0, e->>1, e->>2, e->>3, e->>4, substr(blob, (e->5)::int, (e->6)::int)
    FROM jsonb_array_elements(rows) e ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE FUNCTION bsp_resting_v3(status text, cancel_requested boolean)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN cancel_requested AND status = 'stopped' THEN 'cancelled' ELSE status END
$$;

CREATE FUNCTION bsp_write_v3(key text, mine text, r jsonb, blob bytea)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    resting text; s bsp_schedule;
BEGIN
    IF r->9 <> '[]' THEN
        PERFORM FROM bsp_threads WHERE thread = key AND token = mine FOR UPDATE;
        IF NOT FOUND THEN
            RETURN {LOST};
        ELSIF NOT bsp_obey_v3(key, mine, r->9) THEN
            RETURN {ENTRY_GONE};
        END IF;
    END IF;
    UPDATE bsp_threads SET updated_at = {NOW}, graph = coalesce(r->>3, graph),
        status = bsp_resting_v3(r->>4, cancel_requested)
    WHERE thread = key AND token = mine RETURNING status INTO resting;
    IF NOT FOUND THEN
        RETURN {LOST};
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
    IF r->7 <> '[]' THEN
        PERFORM bsp_insert_v3(key, r->7, blob);
    END IF;
    SELECT * INTO s FROM bsp_schedule WHERE thread = key;
    IF r->9 <> '[]' OR FOUND AND (resting <> 'stopped' OR s.due_at IS NOT NULL) THEN
        s.has_signals := bsp_settle_v3(key);
    END IF;
    RETURN CASE WHEN s.has_signals THEN {SIGNALLED} ELSE {WRITTEN} END;
END $$;

CREATE FUNCTION bsp_replace_v3(key text, mine text, rows jsonb, blob bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM bsp_threads WHERE thread = key AND token = mine FOR UPDATE;
    IF NOT FOUND THEN  -- removing a thread twice, after a lost answer, is no error
        RETURN rows = '[]' AND NOT EXISTS (SELECT FROM bsp_threads WHERE thread = key);
    END IF;
    IF rows = '[]' THEN
        PERFORM bsp_remove_v3(key);
        RETURN true;
    END IF;
    DELETE FROM bsp_checkpoints WHERE thread = key;
    DELETE FROM bsp_records WHERE thread = key
        AND (ns_key, checkpoint_id) NOT IN (SELECT e->>0, e->>1 FROM jsonb_array_elements(rows) e);
    DELETE FROM bsp_queue WHERE thread = bsp_replace_v3.key AND state = 'done' AND kind = 'signal'
        AND created_at < {NOW} - {SPENT_SIGNAL_SECONDS};
    RETURN bsp_insert_v3(key, rows, blob);
END $$;

CREATE FUNCTION bsp_claim_v3(key text, mine text, r jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    t bsp_threads; clock float8; granted boolean; signalled boolean; is_current boolean;
BEGIN
    LOOP
        SELECT * INTO t FROM bsp_threads WHERE thread = key FOR UPDATE;
        clock := {NOW};
        EXIT WHEN FOUND;
        INSERT INTO bsp_threads VALUES (key, r->>5, r->>3, r->>6, NULL, false, clock, clock,
            mine, r->>7, clock + (r->4)::float8) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN jsonb_build_array(true, NULL, clock, NULL, false);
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
        SELECT has_signals INTO signalled FROM bsp_schedule WHERE thread = key;
        IF FOUND THEN
            PERFORM bsp_close_runs_v3(key, t.status);
        END IF;
        IF r->>9 IS NOT NULL THEN
            SELECT c.id || encode(substr(c.data, 1, 4), 'hex') = r->>9 AND NOT EXISTS (
                SELECT FROM bsp_records WHERE thread = key AND ns_key = '' AND checkpoint_id = c.id)
            INTO is_current FROM bsp_checkpoints c WHERE thread = key AND ns_key = ''
            ORDER BY c.id DESC LIMIT 1;
        END IF;
    END IF;
    IF t.token IS NULL AND t.status IS NULL THEN  -- and that first claim had made the thread
        RETURN jsonb_build_array(true, NULL, clock, NULL, false);
    END IF;
    RETURN jsonb_build_array(granted, jsonb_build_array(
        t.thread_id, t.graph, t.owner, t.status, t.cancel_requested,
        t.created_at, t.updated_at, t.token, t.holder, t.expires_at < clock),
        clock, signalled, is_current);
END $$;

CREATE FUNCTION bsp_release_v3(key text, mine text, r jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    resting text;
BEGIN
    IF r->>4 IS NULL THEN
        DELETE FROM bsp_threads
        WHERE thread = key AND token = mine AND coalesce(r->>5, status) IS NULL;
        UPDATE bsp_threads t SET token = NULL, holder = NULL, expires_at = NULL,
            status = bsp_resting_v3(coalesce(r->>5, t.status), t.cancel_requested)
        FROM bsp_threads was WHERE t.thread = key AND t.token = mine AND was.thread = key
        RETURNING nullif(t.status, was.status) INTO resting;
    ELSE
        UPDATE bsp_threads SET token = NULL, holder = NULL, expires_at = NULL,
            status = bsp_resting_v3(r->>4, cancel_requested),
            updated_at = {NOW}, graph = coalesce(r->>3, graph)
        WHERE thread = key AND token = mine RETURNING status INTO resting;
    END IF;
    IF resting IS NOT NULL AND EXISTS (SELECT FROM bsp_schedule WHERE thread = key) THEN
        PERFORM bsp_close_runs_v3(key, resting);
        PERFORM bsp_settle_v3(key);
    END IF;
END $$;

CREATE FUNCTION bsp_write_last_v3(key text, mine text, r jsonb, blob bytea)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    answer integer := bsp_write_v3(key, mine, r, blob);
BEGIN
    IF answer = {WRITTEN} THEN
        PERFORM bsp_release_v3(key, mine, r);
        RETURN {RELEASED};
    ELSIF answer = {LOST} AND EXISTS (  -- a repeat, whose first answer was lost
        SELECT FROM bsp_checkpoints
        WHERE thread = key AND ns_key = r->7->-1->>0 AND id = r->7->-1->>1
    ) THEN
        RETURN {RELEASED};
    END IF;
    RETURN answer;
END $$;

CREATE FUNCTION bsp_void_v3(attempts jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM bsp_voided WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM bsp_voided WHERE voided_at < {NOW} - {_VOIDED_SECONDS}
        FOR UPDATE SKIP LOCKED));
    INSERT INTO bsp_voided SELECT e::bigint, {NOW} FROM jsonb_array_elements_text(attempts) e;
END $$;

CREATE FUNCTION bsp_change_v3(
    home text, requests jsonb, blob bytea, this_attempt bigint, given_up jsonb
) RETURNS jsonb LANGUAGE plpgsql {_SETTINGS} AS $$
DECLARE
    r jsonb; key text; mine text; result jsonb; results jsonb[] := '{{}}';
    backlogs jsonb := '{{}}'; added record;
BEGIN
    PERFORM set_config('search_path', home, true);
    IF requests @> '[["Add"]]' THEN
        PERFORM bsp_lock_backlogs_v3(requests);
    END IF;
    IF given_up <> '[]' THEN
        PERFORM bsp_void_v3(given_up);
    END IF;
    FOR n IN 0 .. jsonb_array_length(requests) - 1 LOOP
        r := requests->n; key := r->>1; mine := r->>2; result := NULL;
        CASE r->>0
        WHEN 'Write' THEN
            result := to_jsonb(CASE WHEN r->10 = 'true' THEN bsp_write_last_v3(key, mine, r, blob)
                ELSE bsp_write_v3(key, mine, r, blob) END);
        WHEN 'Replace' THEN
            result := to_jsonb(bsp_replace_v3(key, mine, r->3, blob));
        WHEN 'Claim' THEN
            result := bsp_claim_v3(key, mine, r);
        WHEN 'Release' THEN
            PERFORM bsp_release_v3(key, mine, r);
        WHEN 'Renew' THEN
            -- A lease with most of its time left is not written, so most ticks only read.
            UPDATE bsp_threads SET expires_at = {NOW} + (r->3)::float8
            WHERE thread = key AND token = mine AND expires_at < {NOW} + (r->3)::float8 * 0.8;
            SELECT to_jsonb(cancel_requested::int * {IS_CANCELLED}
                + coalesce(has_signals, false)::int * {HAS_SIGNALS})
            INTO result FROM bsp_threads LEFT JOIN bsp_schedule USING (thread)
            WHERE thread = key AND token = mine;
        WHEN 'Cancel' THEN
            UPDATE bsp_threads SET cancel_requested = true, status = bsp_resting_v3(status, true)
            WHERE thread = key AND token = mine;
            result := to_jsonb(FOUND);
            IF FOUND THEN
                PERFORM bsp_settle_v3(key);
            END IF;
        WHEN 'Add' THEN
            added := bsp_add_v3(key, r, blob, (backlogs->>(r->>5))::bigint);
            backlogs := backlogs || jsonb_build_object(r->>5, added.backlog);
            result := added.result;
        WHEN 'Take' THEN
            result := bsp_take_v3(r);
        WHEN 'End' THEN
            result := to_jsonb(bsp_end_v3(key, r));
        WHEN 'Expire' THEN
            result := to_jsonb(bsp_expire_v3(key, mine));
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
    "SELECT bsp_change_v3::text "
    "FROM {schema}bsp_change_v3($1, $2::text::jsonb, $3, $4, $5::text::jsonb)"
)
LOAD = "SELECT * FROM {schema}bsp_load_v3($1, $2::text::jsonb)"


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
            rows = located(request.checkpoints), located(request.records)
            fields = (*request[:6], *rows, *request[8:])
        elif type(request) is Add:
            fields = (*request[:-1], located(request.payload))
        elif type(request) is Replace:
            fields = (*request[:2], located(request.checkpoints))
        encoded.append((type(request).__name__, *fields))
    return json.dumps(encoded), bytes(blob)
