"""The queue's functions in a Postgres store, by the rules in `_queue/contract.py`.

Each is called with its thread's row locked, or locks it first. `r` is a request, as in
`functions.py`.
"""

from __future__ import annotations

from .._queue.sql import ADDED_LATER, INDEXED_NAME

NOW = "date_part('epoch', clock_timestamp())"
# Put so that no other query implies it. A plan made while the backlog was short might else read
# all of its index to find one thread's entries.
IN_BACKLOG = "state = 'queued' AND nullif(kind, 'signal') IS NOT NULL"

_FIRST = """SELECT due_at, seq, id FROM bsp_queue
            WHERE thread = target AND state = 'queued' AND kind = '%s'"""

QUEUE_FUNCTIONS = f"""
-- Works out the thread's row in the schedule, and says whether it has signals.
CREATE FUNCTION bsp_settle_v3(target text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t record; ready float8; first_id text;
BEGIN
    SELECT left(coalesce(graph, ''), {INDEXED_NAME}) AS graph, status,
        status IN ('interrupted', 'sleeping') AS is_paused,
        (SELECT wake_at FROM bsp_schedule
         WHERE thread = target AND status IN ('interrupted', 'sleeping')) AS wake_at,
        EXISTS (SELECT FROM bsp_queue
                WHERE thread = target AND state IN ('queued', 'started')) AS is_open,
        EXISTS (SELECT FROM bsp_queue
                WHERE thread = target AND state = 'queued' AND kind = 'signal') AS has_signals
    INTO t FROM bsp_threads WHERE thread = target;
    IF t.wake_at IS NULL AND t.is_open IS NOT TRUE THEN
        DELETE FROM bsp_schedule WHERE thread = target;
        RETURN false;
    END IF;
    IF t.status <> 'stopped' THEN
        SELECT due_at, id INTO ready, first_id FROM (
            ({_FIRST % "answer"} ORDER BY due_at, seq LIMIT 1)
            UNION ALL
            ({_FIRST % "run"} AND NOT t.is_paused ORDER BY due_at, seq LIMIT 1)
        ) firsts ORDER BY due_at, seq LIMIT 1;
    END IF;
    INSERT INTO bsp_schedule
    VALUES (target, t.graph, t.wake_at, least(t.wake_at, ready), first_id, t.has_signals)
    ON CONFLICT (thread) DO UPDATE SET graph = excluded.graph, wake_at = excluded.wake_at,
        due_at = excluded.due_at, next_id = excluded.next_id, has_signals = excluded.has_signals;
    RETURN t.has_signals;
END $$;

CREATE FUNCTION bsp_close_runs_v3(target text, status text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF status IN ('done', 'failed', 'cancelled') THEN
        UPDATE bsp_queue SET state = status, checkpoint_id = (
            SELECT max(c.id) FROM bsp_checkpoints c WHERE c.thread = target AND ns_key = '')
        WHERE thread = target AND state = 'started';
    END IF;
END $$;

-- False, with nothing done, if an entry that is to start is no longer queued, or a key is taken.
CREATE FUNCTION bsp_obey_v3(target text, mine text, orders jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    o jsonb;
BEGIN
    FOR i IN 0 .. jsonb_array_length(orders) - 1 LOOP
        IF orders->i->>0 = 'start' THEN
            UPDATE bsp_queue SET token = mine, data = '',
                state = CASE state WHEN 'queued' THEN 'started' ELSE state END
            WHERE id = orders->i->>1 AND (state = 'queued' OR token = mine);
            IF NOT FOUND THEN
                RETURN false;
            END IF;
        ELSIF orders->i->>0 = 'enter' THEN
            o := orders->i;
            INSERT INTO bsp_queue
                (id, thread, graph, kind, key, token, created_at, due_at, state, settings, data)
            VALUES (o->>1, target, o->2->>0, o->2->>1, o->2->>2, mine, {NOW}, {NOW},
                'started', '', '')
            ON CONFLICT DO NOTHING;
            IF NOT EXISTS (SELECT FROM bsp_queue WHERE id = o->>1 AND token = mine) THEN
                RETURN false;
            END IF;
        END IF;
    END LOOP;
    FOR i IN 0 .. jsonb_array_length(orders) - 1 LOOP
        o := orders->i;
        CASE o->>0
        WHEN 'start', 'enter' THEN
        WHEN 'supersede' THEN
            UPDATE bsp_queue SET state = 'cancelled'
            WHERE thread = target AND state = 'started' AND token <> mine;
        WHEN 'wake' THEN
            INSERT INTO bsp_schedule VALUES (target, '', (o->>2)::float8, NULL, NULL, false)
            ON CONFLICT (thread) DO UPDATE SET wake_at = excluded.wake_at;
        WHEN 'explain' THEN
            UPDATE bsp_queue SET reason = o->>2 WHERE thread = target AND state = 'started';
        ELSE
            UPDATE bsp_queue SET state = o->>0, reason = o->>2,
                data = CASE o->>0 WHEN 'done' THEN '' ELSE data END
            WHERE id = o->>1 AND state NOT IN ('done', 'failed', 'cancelled');
        END CASE;
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION bsp_remove_v3(target text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM bsp_checkpoints WHERE thread = target;
    DELETE FROM bsp_records WHERE thread = target;
    DELETE FROM bsp_queue WHERE thread = target;
    DELETE FROM bsp_schedule WHERE thread = target;
    DELETE FROM bsp_threads WHERE thread = target;
END $$;

-- Before any row is locked. Whoever counts a graph's backlog first waits for all that add to it.
CREATE FUNCTION bsp_lock_backlogs_v3(requests jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    store int := 'bsp_queue'::regclass::oid::int; graph int; will_count boolean;
BEGIN
    FOR graph, will_count IN
        SELECT hashtext(r->>5), bool_or(r->11 = '0') FROM jsonb_array_elements(requests) r
        WHERE r->>0 = 'Add' AND r->>7 <> 'signal' GROUP BY 1 ORDER BY 1
    LOOP
        IF will_count THEN
            PERFORM pg_advisory_xact_lock(store, graph);
        ELSE
            PERFORM pg_advisory_xact_lock_shared(store, graph);
        END IF;
    END LOOP;
END $$;

-- `backlog` is the graph's, if this transaction has counted it.
CREATE FUNCTION bsp_add_v3(target text, r jsonb, blob bytea, INOUT backlog bigint, OUT result jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    t bsp_threads; is_new boolean := false; verdict text := 'added';
    clock float8 := {NOW}; number bigint; room_until bigint; most bigint := (r->10)::bigint;
BEGIN
    LOOP
        SELECT * INTO t FROM bsp_threads WHERE thread = target FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO bsp_threads VALUES (target, r->>3, r->>4, r->>6, 'queued', false, clock, clock)
        ON CONFLICT DO NOTHING RETURNING * INTO t;
        is_new := FOUND;
        EXIT WHEN FOUND;
    END LOOP;
    clock := {NOW};
    clock := greatest(clock, ({ADDED_LATER.format(thread="target", now="clock")}));
    INSERT INTO bsp_queue (id, thread, graph, kind, key, state, created_at, due_at, settings, data)
    VALUES (r->>2, target, r->>5, r->>7, r->>8, 'queued', clock, clock + (r->9)::float8,
        substr(blob, (r->12->0->0)::int, (r->12->0->1)::int),
        substr(blob, (r->12->1->0)::int, (r->12->1->1)::int))
    ON CONFLICT DO NOTHING RETURNING seq INTO number;
    IF number IS NULL THEN
        verdict := 'repeated';
    ELSIF t.graph <> r->>4 OR r->>6 IS NOT NULL AND t.owner IS DISTINCT FROM r->>6 THEN
        verdict := 'foreign';
    ELSIF r->>7 = 'signal' THEN
        SELECT CASE WHEN count(*) > most THEN 'full' ELSE verdict END INTO verdict FROM bsp_queue
        WHERE thread = target AND state = 'queued' AND kind = 'signal';
    ELSIF r->11 = '0' THEN
        IF backlog IS NULL THEN
            SELECT count(*) - 1 INTO backlog FROM bsp_queue
            WHERE graph = r->>5 AND {IN_BACKLOG};
        END IF;
        verdict := CASE WHEN backlog >= most THEN 'full' ELSE verdict END;
        room_until := CASE WHEN backlog + 1 < most THEN number + most - backlog - 1 ELSE 0 END;
    ELSIF number > (r->11)::bigint THEN
        verdict := NULL;
    END IF;
    IF verdict = 'added' THEN
        backlog := backlog + (r->>7 <> 'signal')::int;
        IF t.status IS NULL OR t.graph IS NULL THEN
            UPDATE bsp_threads SET status = coalesce(status, 'queued'), graph = r->>4
            WHERE thread = target;
        END IF;
        PERFORM bsp_settle_v3(target);
    ELSE
        DELETE FROM bsp_queue WHERE id = r->>2 AND seq = number;
        DELETE FROM bsp_threads WHERE thread = target AND is_new;
    END IF;
    result := jsonb_build_array(verdict, room_until);
END $$;

CREATE FUNCTION bsp_take_v3(r jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    clock float8 := {NOW}; taken text[];
BEGIN
    taken := ARRAY(
        SELECT thread FROM bsp_schedule
        WHERE graph = r->>2 AND due_at <= clock AND NOT r->5 ? thread
        ORDER BY due_at LIMIT (r->3)::int FOR UPDATE SKIP LOCKED);
    UPDATE bsp_schedule SET due_at = clock + (r->4)::float8 WHERE thread = ANY (taken);
    RETURN to_jsonb(taken);
END $$;

CREATE FUNCTION bsp_end_v3(target text, r jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM bsp_threads WHERE thread = target FOR UPDATE;
    UPDATE bsp_queue SET state = r->>3, reason = r->>4 WHERE id = r->>2 AND state = 'queued';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE bsp_threads SET status = r->>3, updated_at = {NOW}
    WHERE thread = target AND status = 'queued'
        AND NOT EXISTS (SELECT FROM bsp_queue WHERE thread = target AND state = 'queued');
    PERFORM bsp_settle_v3(target);
    RETURN true;
END $$;

CREATE FUNCTION bsp_expire_v3(target text, mine text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM bsp_threads WHERE thread = target AND token = mine FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF EXISTS (SELECT FROM bsp_queue WHERE thread = target AND state = 'queued') THEN
        RETURN false;
    END IF;
    PERFORM bsp_remove_v3(target);
    RETURN true;
END $$;
"""
