--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: bsp_add_v3(text, jsonb, bytea, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_add_v3(target text, r jsonb, blob bytea, INOUT backlog bigint, OUT result jsonb) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    t bsp_threads; is_new boolean := false; verdict text := 'added';
    clock float8 := date_part('epoch', clock_timestamp()); number bigint; room_until bigint; most bigint := (r->10)::bigint;
BEGIN
    LOOP
        SELECT * INTO t FROM bsp_threads WHERE thread = target FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO bsp_threads VALUES (target, r->>3, r->>4, r->>6, 'queued', false, clock, clock)
        ON CONFLICT DO NOTHING RETURNING * INTO t;
        is_new := FOUND;
        EXIT WHEN FOUND;
    END LOOP;
    clock := date_part('epoch', clock_timestamp());
    clock := greatest(clock, (
    SELECT max(created_at) FROM bsp_queue
    WHERE thread = target AND state = 'queued' AND kind IN ('run', 'answer') AND due_at > clock));
    INSERT INTO bsp_queue (id, thread, graph, kind, key, state, created_at, due_at, settings, data)
    VALUES (r->>2, target, r->>5, r->>7, r->>8, 'queued', clock,
        greatest(clock + (r->9)::float8, (r->12)::float8),
        substr(blob, (r->13->0->0)::int, (r->13->0->1)::int),
        substr(blob, (r->13->1->0)::int, (r->13->1->1)::int))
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
            WHERE graph = r->>5 AND state = 'queued' AND nullif(kind, 'signal') IS NOT NULL;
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


--
-- Name: bsp_change_v3(text, jsonb, bytea, bigint, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_change_v3(home text, requests jsonb, blob bytea, this_attempt bigint, given_up jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    r jsonb; key text; mine text; result jsonb; results jsonb[] := '{}';
    backlogs jsonb := '{}'; added record;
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
            UPDATE bsp_threads SET expires_at = date_part('epoch', clock_timestamp()) + (r->3)::float8
            WHERE thread = key AND token = mine AND expires_at < date_part('epoch', clock_timestamp()) + (r->3)::float8 * 0.8;
            SELECT to_jsonb(cancel_requested::int * 1
                + coalesce(has_signals, false)::int * 2)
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


--
-- Name: bsp_claim_v3(text, text, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_claim_v3(key text, mine text, r jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    t bsp_threads; clock float8; granted boolean; signalled boolean; is_current boolean;
BEGIN
    LOOP
        SELECT * INTO t FROM bsp_threads WHERE thread = key FOR UPDATE;
        clock := date_part('epoch', clock_timestamp());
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


--
-- Name: bsp_close_runs_v3(text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_close_runs_v3(target text, status text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF status IN ('done', 'failed', 'cancelled') THEN
        UPDATE bsp_queue SET state = status, checkpoint_id = (
            SELECT max(c.id) FROM bsp_checkpoints c WHERE c.thread = target AND ns_key = '')
        WHERE thread = target AND state = 'started';
    END IF;
END $$;


--
-- Name: bsp_end_v3(text, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_end_v3(target text, r jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM bsp_threads WHERE thread = target FOR UPDATE;
    UPDATE bsp_queue SET state = r->>3, reason = r->>4 WHERE id = r->>2 AND state = 'queued';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE bsp_threads SET status = r->>3, updated_at = date_part('epoch', clock_timestamp())
    WHERE thread = target AND status = 'queued'
        AND NOT EXISTS (SELECT FROM bsp_queue WHERE thread = target AND state = 'queued');
    PERFORM bsp_settle_v3(target);
    RETURN true;
END $$;


--
-- Name: bsp_expire_v3(text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_expire_v3(target text, mine text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: bsp_insert_v3(text, jsonb, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_insert_v3(key text, rows jsonb, blob bytea) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO bsp_checkpoints
    SELECT key, e->>0, e->>1, e->>2, e->>3, e->>4, substr(blob, (e->5)::int, (e->6)::int)
    FROM jsonb_array_elements(rows) e ON CONFLICT DO NOTHING;
    RETURN true;
END $$;


--
-- Name: bsp_load_v3(text, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_load_v3(home text, requests jsonb) RETURNS TABLE(request integer, id text, parent_id text, base_id text, data bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: bsp_lock_backlogs_v3(jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_lock_backlogs_v3(requests jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: bsp_obey_v3(text, text, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_obey_v3(target text, mine text, orders jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
            VALUES (o->>1, target, o->2->>0, o->2->>1, o->2->>2, mine, date_part('epoch', clock_timestamp()), date_part('epoch', clock_timestamp()),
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


--
-- Name: bsp_release_v3(text, text, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_release_v3(key text, mine text, r jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
            updated_at = date_part('epoch', clock_timestamp()), graph = coalesce(r->>3, graph)
        WHERE thread = key AND token = mine RETURNING status INTO resting;
    END IF;
    IF resting IS NOT NULL AND EXISTS (SELECT FROM bsp_schedule WHERE thread = key) THEN
        PERFORM bsp_close_runs_v3(key, resting);
        PERFORM bsp_settle_v3(key);
    END IF;
END $$;


--
-- Name: bsp_remove_v3(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_remove_v3(target text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM bsp_checkpoints WHERE thread = target;
    DELETE FROM bsp_records WHERE thread = target;
    DELETE FROM bsp_queue WHERE thread = target;
    DELETE FROM bsp_schedule WHERE thread = target;
    DELETE FROM bsp_threads WHERE thread = target;
END $$;


--
-- Name: bsp_replace_v3(text, text, jsonb, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_replace_v3(key text, mine text, rows jsonb, blob bytea) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
        AND created_at < date_part('epoch', clock_timestamp()) - 86400;
    RETURN bsp_insert_v3(key, rows, blob);
END $$;


--
-- Name: bsp_resting_v3(text, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_resting_v3(status text, cancel_requested boolean) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN cancel_requested AND status = 'stopped' THEN 'cancelled' ELSE status END
$$;


--
-- Name: bsp_settle_v3(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_settle_v3(target text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    t record; ready float8; first_id text;
BEGIN
    SELECT left(coalesce(graph, ''), 200) AS graph, status,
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
            (SELECT due_at, seq, id FROM bsp_queue
            WHERE thread = target AND state = 'queued' AND kind = 'answer' ORDER BY due_at, seq LIMIT 1)
            UNION ALL
            (SELECT due_at, seq, id FROM bsp_queue
            WHERE thread = target AND state = 'queued' AND kind = 'run' AND NOT t.is_paused ORDER BY due_at, seq LIMIT 1)
        ) firsts ORDER BY due_at, seq LIMIT 1;
    END IF;
    INSERT INTO bsp_schedule
    VALUES (target, t.graph, t.wake_at, least(t.wake_at, ready), first_id, t.has_signals)
    ON CONFLICT (thread) DO UPDATE SET graph = excluded.graph, wake_at = excluded.wake_at,
        due_at = excluded.due_at, next_id = excluded.next_id, has_signals = excluded.has_signals;
    RETURN t.has_signals;
END $$;


--
-- Name: bsp_take_v3(jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_take_v3(r jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    clock float8 := date_part('epoch', clock_timestamp()); taken text[];
BEGIN
    taken := ARRAY(
        SELECT thread FROM bsp_schedule
        WHERE graph = r->>2 AND due_at <= clock AND NOT r->5 ? thread
        ORDER BY due_at LIMIT (r->3)::int FOR UPDATE SKIP LOCKED);
    UPDATE bsp_schedule SET due_at = clock + (r->4)::float8 WHERE thread = ANY (taken);
    RETURN to_jsonb(taken);
END $$;


--
-- Name: bsp_void_v3(jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_void_v3(attempts jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM bsp_voided WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM bsp_voided WHERE voided_at < date_part('epoch', clock_timestamp()) - 86400
        FOR UPDATE SKIP LOCKED));
    INSERT INTO bsp_voided SELECT e::bigint, date_part('epoch', clock_timestamp()) FROM jsonb_array_elements_text(attempts) e;
END $$;


--
-- Name: bsp_write_last_v3(text, text, jsonb, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_write_last_v3(key text, mine text, r jsonb, blob bytea) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    answer integer := bsp_write_v3(key, mine, r, blob);
BEGIN
    IF answer = 1 THEN
        PERFORM bsp_release_v3(key, mine, r);
        RETURN 4;
    ELSIF answer = 0 AND EXISTS (  -- a repeat, whose first answer was lost
        SELECT FROM bsp_checkpoints
        WHERE thread = key AND ns_key = r->7->-1->>0 AND id = r->7->-1->>1
    ) THEN
        RETURN 4;
    END IF;
    RETURN answer;
END $$;


--
-- Name: bsp_write_v3(text, text, jsonb, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.bsp_write_v3(key text, mine text, r jsonb, blob bytea) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    resting text; s bsp_schedule;
BEGIN
    IF r->9 <> '[]' THEN
        PERFORM FROM bsp_threads WHERE thread = key AND token = mine FOR UPDATE;
        IF NOT FOUND THEN
            RETURN 0;
        ELSIF NOT bsp_obey_v3(key, mine, r->9) THEN
            RETURN 3;
        END IF;
    END IF;
    UPDATE bsp_threads SET updated_at = date_part('epoch', clock_timestamp()), graph = coalesce(r->>3, graph),
        status = bsp_resting_v3(r->>4, cancel_requested)
    WHERE thread = key AND token = mine RETURNING status INTO resting;
    IF NOT FOUND THEN
        RETURN 0;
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
    RETURN CASE WHEN s.has_signals THEN 2 ELSE 1 END;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: bsp_checkpoints; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_checkpoints (
    thread text NOT NULL COLLATE pg_catalog."C",
    ns_key text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    ns text NOT NULL,
    parent_id text COLLATE pg_catalog."C",
    base_id text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);


--
-- Name: bsp_format; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_format (
    version integer NOT NULL
);

ALTER TABLE ONLY public.bsp_format REPLICA IDENTITY FULL;


--
-- Name: bsp_queue; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_queue (
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    thread text NOT NULL COLLATE pg_catalog."C",
    graph text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    key text COLLATE pg_catalog."C",
    state text NOT NULL,
    token text,
    created_at double precision NOT NULL,
    due_at double precision NOT NULL,
    checkpoint_id text,
    reason text,
    settings bytea NOT NULL,
    data bytea NOT NULL
);


--
-- Name: bsp_queue_seq_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.bsp_queue ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.bsp_queue_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: bsp_records; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_records (
    thread text NOT NULL COLLATE pg_catalog."C",
    ns_key text NOT NULL COLLATE pg_catalog."C",
    checkpoint_id text NOT NULL COLLATE pg_catalog."C",
    record_key text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    data bytea NOT NULL
);


--
-- Name: bsp_schedule; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_schedule (
    thread text NOT NULL COLLATE pg_catalog."C",
    graph text NOT NULL COLLATE pg_catalog."C",
    wake_at double precision,
    due_at double precision,
    next_id text COLLATE pg_catalog."C",
    has_signals boolean NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');


--
-- Name: bsp_threads; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_threads (
    thread text NOT NULL COLLATE pg_catalog."C",
    thread_id text NOT NULL,
    graph text,
    owner text,
    status text,
    cancel_requested boolean NOT NULL,
    created_at double precision NOT NULL,
    updated_at double precision NOT NULL,
    token text,
    holder text,
    expires_at double precision
)
WITH (fillfactor='70');


--
-- Name: bsp_voided; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.bsp_voided (
    attempt bigint NOT NULL,
    voided_at double precision NOT NULL
);

ALTER TABLE ONLY public.bsp_voided REPLICA IDENTITY FULL;


--
-- Data for Name: bsp_checkpoints; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_checkpoints VALUES ('paused', '', '066400250f19079976538175108fdd29', '', NULL, '066400250f19079976538175108fdd29', '\x22e272bd0193cf00066400250f1907c502a687a6736f75726365a5696e707574a473746570ffa372756eb064323435386636303532623763366531a36c617000a86d6574616461746181a475736572a3616e6ea57461736b739192a95f5f73746172745f5f9492a36c6f6791d978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e7075742092a5696e6465788101a36f6e6592a56f7264657298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc27255992a4726963689992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62a372616e9083a36c6f67c40190a5696e646578c40180aa5f5f736368656d615f5fc436c4340667833d0e22d2fa1a288aa92e9a9c9547e9dbdc51cc16f05ea59c8373e234ae807367018f3f68c5aacd96aaf5299398f53c856b');
INSERT INTO public.bsp_checkpoints VALUES ('paused', '', '066400250f1a399976538175108fdd29', '', '066400250f19079976538175108fdd29', '066400250f19079976538175108fdd29', '\x283c0a690193cf00066400250f1a39c46487a6736f75726365a46c6f6f70a47374657000a372756eb064323435386636303532623763366531a36c617001a86d6574616461746181a475736572a3616e6ea57461736b739291a5666972737491a56561726c79a372616e91a95f5f73746172745f5f84a36c6f6793c4019100c47ad978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420a5696e64657881c40101c404a36f6e65a56f72646572c5011298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc272559a472696368c4a19992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62');
INSERT INTO public.bsp_checkpoints VALUES ('paused', '', '066400250f29a19976538175108fdd29', '', '066400250f1a399976538175108fdd29', '066400250f19079976538175108fdd29', '\x8ab2088e0193cf00066400250f29a1c5016b8aa6736f75726365a46c6f6f70a47374657001a372756eb064323435386636303532623763366531a36c617002a86d6574616461746181a475736572a3616e6ea57461736b739491a56368696c6491a47369646595a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790080c4083d5cf110f60022b5b03238623934643465653130613466613300933cc0a46175746f95a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790180c4083d5cf110f60022b5b03238623934643465653130613466613301933cc0a46175746fa372616e92a56669727374a56561726c79a6726f7574656481a5666972737491b032386239346434656531306134666133a468656c649191a46c617374a76172726976656481b56a6f696e3a6561726c792b6368696c643a6a6f696e91a56561726c7982a36c6f6793c401937ac40ca56669727374a56561726c79a5696e64657882c406a56669727374c401c0c406a56561726c79c401c0');
INSERT INTO public.bsp_checkpoints VALUES ('paused', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f3e0f3e30516c86b4f125b7', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', NULL, '066400250f3e0f3e30516c86b4f125b7', '\xddfed60f0193cf00066400250f3e0fc5030889a6736f75726365a5696e707574a473746570ffa372756eb061383066383261626439333666393335a36c617000a86d6574616461746181a475736572a3616e6ea7706172656e747381a0d9203036363430303235306632396131393937363533383137353130386664643239a663616c6c657292b06432343538663630353262376336653102a57461736b739192a95f5f73746172745f5f9493a36c6f6793d978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420a56669727374a56561726c79c393a5696e6465788301a36f6e65a56669727374c0a56561726c79c0c392a56f7264657298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc27255992a4726963689992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62a372616e9084a36c6f67c40190a5696e646578c40180a95f5f77726f74655f5fc40190aa5f5f736368656d615f5fc426c424000000000667833d1a288aa947e9dbdc5ea59c83807367018f3f68c5aacd96aaf5299398');
INSERT INTO public.bsp_checkpoints VALUES ('paused', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f3e843e30516c86b4f125b7', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f3e0f3e30516c86b4f125b7', '066400250f3e0f3e30516c86b4f125b7', '\xde84858b0193cf00066400250f3e84c4a389a6736f75726365a46c6f6f70a47374657000a372756eb061383066383261626439333666393335a36c617001a86d6574616461746181a475736572a3616e6ea7706172656e747381a0d9203036363430303235306632396131393937363533383137353130386664643239a663616c6c657292b06432343538663630353262376336653102a57461736b739191a5696e6e6572a372616e91a95f5f73746172745f5f85a36c6f67c48793d978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420a56669727374a56561726c79a5696e646578c4148301a36f6e65a56669727374c0a56561726c79c0a95f5f77726f74655f5f93c4019000c400a56f72646572c5011298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc272559a472696368c4a19992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62');
INSERT INTO public.bsp_checkpoints VALUES ('paused', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f49093e30516c86b4f125b7', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f3e843e30516c86b4f125b7', '066400250f3e0f3e30516c86b4f125b7', '\x3b1eca490193cf00066400250f4909c49d89a6736f75726365a46c6f6f70a47374657001a372756eb061383066383261626439333666393335a36c617002a86d6574616461746181a475736572a3616e6ea7706172656e747381a0d9203036363430303235306632396131393937363533383137353130386664643239a663616c6c657292b06432343538663630353262376336653102a57461736b739191a361736ba372616e91a5696e6e657282a36c6f6793c40194cc86c406a5696e6e6572a95f5f77726f74655f5f93c4019100c40c92a36c6f6791a5696e6e6572');
INSERT INTO public.bsp_checkpoints VALUES ('at a breakpoint \x00', '', '066400250fbde0dcd727da39b00c6055', '', NULL, '066400250fbde0dcd727da39b00c6055', '\xa949f1170193cf00066400250fbde0c502a287a6736f75726365a5696e707574a473746570ffa372756eb037643466333835306130326365633665a36c617000a573746f70739291a56368696c6490a57461736b739192a95f5f73746172745f5f9492a36c6f6791d978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e7075742092a5696e6465788101a36f6e6592a56f7264657298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc27255992a4726963689992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62a372616e9083a36c6f67c40190a5696e646578c40180aa5f5f736368656d615f5fc436c4340667833d0e22d2fa1a288aa92e9a9c9547e9dbdc51cc16f05ea59c8373e234ae807367018f3f68c5aacd96aaf5299398f53c856b');
INSERT INTO public.bsp_checkpoints VALUES ('at a breakpoint \x00', '', '066400250fbfafdcd727da39b00c6055', '', '066400250fbde0dcd727da39b00c6055', '066400250fbde0dcd727da39b00c6055', '\x0beb734f0193cf00066400250fbfafc46087a6736f75726365a46c6f6f70a47374657000a372756eb037643466333835306130326365633665a36c617001a573746f70739291a56368696c6490a57461736b739291a5666972737491a56561726c79a372616e91a95f5f73746172745f5f84a36c6f6793c4019100c47ad978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420a5696e64657881c40101c404a36f6e65a56f72646572c5011298c70023d92274657374732e64757261626c652e666f726d61745f312e67726170683a4f7264657282a5707269636593c70014a7446563696d616ca4312e3130a770617263656c739195c70022d92374657374732e64757261626c652e666f726d61745f312e67726170683a50617263656c82a473697a6594c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745a5706c61636595c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17801a1790280c4083d5cf110f60022b580c4087d68eb83f8bcd08f92a770617263656c73a57072696365c0c080c408c77def12fc272559a472696368c4a19992c7000293c700010102c40200ff92c70005c409400000000000000000cb7ff8000000000000ae6e756c2000206c6f6e6520eda0bd93c7000903019ac7000dcd07e80a1b021e000092c70012ad4575726f70652f4265726c696e0193c70014a455554944d92430303030303030302d303030302d303030302d303030302d30303030303030303030303793c70014ad50757265506f73697850617468a3612f62');
INSERT INTO public.bsp_checkpoints VALUES ('at a breakpoint \x00', '', '066400250fdee2dcd727da39b00c6055', '', '066400250fbfafdcd727da39b00c6055', '066400250fbde0dcd727da39b00c6055', '\xd996ac000193cf00066400250fdee2c501678aa6736f75726365a46c6f6f70a47374657001a372756eb037643466333835306130326365633665a36c617002a573746f70739291a56368696c6490a57461736b739491a56368696c6491a47369646595a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790080c4083d5cf110f60022b5b03238623934643465653130613466613300933cc0a46175746f95a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790180c4083d5cf110f60022b5b03238623934643465653130613466613301933cc0a46175746fa372616e92a56669727374a56561726c79a6726f7574656481a5666972737491b032386239346434656531306134666133a468656c649191a46c617374a76172726976656481b56a6f696e3a6561726c792b6368696c643a6a6f696e91a56561726c7982a36c6f6793c401937ac40ca56669727374a56561726c79a5696e64657882c406a56669727374c401c0c406a56561726c79c401c0');
INSERT INTO public.bsp_checkpoints VALUES ('at a breakpoint \x00', '', '0664002510149553cdef412f13b764fa', '', '066400250fdee2dcd727da39b00c6055', '066400250fbde0dcd727da39b00c6055', '\xf66111aa0193cf0006640025101495c501688aa6736f75726365a6757064617465a47374657002a372756eb037643466333835306130326365633665a36c617002a57461736b739491a56368696c6491a47369646595a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790080c4083d5cf110f60022b5b03238623934643465653130613466613300933cc0a46175746f95a473656e7495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790180c4083d5cf110f60022b5b03238623934643465653130613466613301933cc0a46175746fa372616e92a56669727374a56561726c79a6726f7574656481a5666972737491b032386239346434656531306134666133a761735f6e6f6465a56669727374a468656c649191a46c617374a76172726976656481b56a6f696e3a6561726c792b6368696c643a6a6f696e91a56561726c7981a36c6f6793c40194cc86c407a6757064617465');
INSERT INTO public.bsp_checkpoints VALUES ('stopped', '', '06640025102ec5cfd6ba5639e5ae22c2', '', NULL, '06640025102ec5cfd6ba5639e5ae22c2', '\xb449cbe10193cf0006640025102ec5c45387a6736f75726365a5696e707574a473746570ffa372756eb038616362383862313732653363363033a36c617000a573746f70739291a370617990a57461736b739192a95f5f73746172745f5f90a372616e9082a36c6f67c40190aa5f5f736368656d615f5fc416c414000000001a288aa98f3f68c5cfbdfa14d321f101');
INSERT INTO public.bsp_checkpoints VALUES ('stopped', '', '06640025102edfcfd6ba5639e5ae22c2', '', '06640025102ec5cfd6ba5639e5ae22c2', '06640025102ec5cfd6ba5639e5ae22c2', '\x0ae38afc0193cf0006640025102edfc45787a6736f75726365a46c6f6f70a47374657000a372756eb038616362383862313732653363363033a36c617001a573746f70739291a370617990a57461736b739191a56472616674a372616e91a95f5f73746172745f5f80');
INSERT INTO public.bsp_checkpoints VALUES ('stopped', '', '0664002510367acfd6ba5639e5ae22c2', '', '06640025102edfcfd6ba5639e5ae22c2', '06640025102ec5cfd6ba5639e5ae22c2', '\x10dd4ea00193cf000664002510367ac45187a6736f75726365a46c6f6f70a47374657001a372756eb038616362383862313732653363363033a36c617002a573746f70739291a370617990a57461736b739191a3706179a372616e91a5647261667481a36c6f6793c4019100c406a56472616674');
INSERT INTO public.bsp_checkpoints VALUES ('done', '', '0664002511e8d98338ddc253046408ce', '', NULL, '0664002511e8d98338ddc253046408ce', '\xd33f3e870193cf000664002511e8d9c44686a6736f75726365a5696e707574a473746570ffa372756eb032633337613039366165343031363466a36c617000a57461736b739192a95f5f73746172745f5f90a372616e9082a36c6f67c40190aa5f5f736368656d615f5fc42195c418000000000b1bb8201a288aa98f3f68c5cfbdfa14d321f101808081a00280');
INSERT INTO public.bsp_checkpoints VALUES ('done', '', '0664002511e8fb8338ddc253046408ce', '', '0664002511e8d98338ddc253046408ce', '0664002511e8d98338ddc253046408ce', '\x580fbfe90193cf000664002511e8fbc44986a6736f75726365a46c6f6f70a47374657000a372756eb032633337613039366165343031363466a36c617001a57461736b739191a477616974a372616e91a95f5f73746172745f5f80');
INSERT INTO public.bsp_checkpoints VALUES ('done', '', '06640025122baa8338ddc253046408ce', '', '0664002511e8fb8338ddc253046408ce', '0664002511e8d98338ddc253046408ce', '\x72e807390193cf0006640025122baac43e86a6736f75726365a46c6f6f70a47374657001a372756eb032633337613039366165343031363466a36c617002a57461736b7390a372616e91a47761697481a36c6f6793c4019100c408a76e6f2073686f70');
INSERT INTO public.bsp_checkpoints VALUES ('asleep', '', '06640025129a509131968f8aaa952d7b', '', NULL, '06640025129a509131968f8aaa952d7b', '\x3e121b630193cf0006640025129a50c44686a6736f75726365a5696e707574a473746570ffa372756eb030613935316665326165623332643166a36c617000a57461736b739192a95f5f73746172745f5f90a372616e9082a36c6f67c40190aa5f5f736368656d615f5fc42195c418000000000b1bb8201a288aa98f3f68c5cfbdfa14d321f101808081a00280');
INSERT INTO public.bsp_checkpoints VALUES ('asleep', '', '06640025129a799131968f8aaa952d7b', '', '06640025129a509131968f8aaa952d7b', '06640025129a509131968f8aaa952d7b', '\xc1be1cfe0193cf0006640025129a79c44986a6736f75726365a46c6f6f70a47374657000a372756eb030613935316665326165623332643166a36c617001a57461736b739191a477616974a372616e91a95f5f73746172745f5f80');
INSERT INTO public.bsp_checkpoints VALUES ('expired', '', '066400251301f6621e3a92ed886067c0', '', NULL, '066400251301f6621e3a92ed886067c0', '\x7469ddb70193cf00066400251301f6c44686a6736f75726365a5696e707574a473746570ffa372756eb030613738636364313465323536333066a36c617000a57461736b739192a95f5f73746172745f5f90a372616e9082a36c6f67c40190aa5f5f736368656d615f5fc42195c418000000000b1bb8201a288aa98f3f68c5cfbdfa14d321f101808081a00280');
INSERT INTO public.bsp_checkpoints VALUES ('expired', '', '0664002513021a621e3a92ed886067c0', '', '066400251301f6621e3a92ed886067c0', '066400251301f6621e3a92ed886067c0', '\xf9f556c10193cf000664002513021ac44986a6736f75726365a46c6f6f70a47374657000a372756eb030613738636364313465323536333066a36c617001a57461736b739191a477616974a372616e91a95f5f73746172745f5f80');
INSERT INTO public.bsp_checkpoints VALUES ('asking', '', '066400251343839d23bc23e7b80a576f', '', NULL, '066400251343839d23bc23e7b80a576f', '\x3e291b8c0193cf0006640025134383c44686a6736f75726365a5696e707574a473746570ffa372756eb032613331316666643864323266333863a36c617000a57461736b739192a95f5f73746172745f5f90a372616e9082a36c6f67c40190aa5f5f736368656d615f5fc42195c418000000000b1bb8201a288aa98f3f68c5cfbdfa14d321f101808081a00280');
INSERT INTO public.bsp_checkpoints VALUES ('asking', '', '066400251343b89d23bc23e7b80a576f', '', '066400251343839d23bc23e7b80a576f', '066400251343839d23bc23e7b80a576f', '\x64b5d2f10193cf00066400251343b8c44986a6736f75726365a46c6f6f70a47374657000a372756eb032613331316666643864323266333863a36c617001a57461736b739191a477616974a372616e91a95f5f73746172745f5f80');


--
-- Data for Name: bsp_format; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_format VALUES (3);


--
-- Data for Name: bsp_queue; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_queue OVERRIDING SYSTEM VALUE VALUES (1, '5db962ff2bce894eb510f96590d933d4', 'done', 'waits', 'run', 'done', 'done', 'edb6073bf9e3fbd87233b9d6d35809243db9', 1798801644.874771, 1798801644.874771, '06640025122baa8338ddc253046408ce', NULL, '\x82a776657273696f6e02a6636f6e666967c400', '\x');
INSERT INTO public.bsp_queue OVERRIDING SYSTEM VALUE VALUES (2, '48842d83209a2c6c19066807fafd9426', 'asking', 'waits', 'signal', NULL, 'queued', NULL, 1798801645.08754, 1798801645.08754, NULL, NULL, '\x81a776657273696f6e02', '\x80497cc8019192a46e6f7465a470616964');
INSERT INTO public.bsp_queue OVERRIDING SYSTEM VALUE VALUES (3, '0aa328591de4c086031b0d460a9ea3ab', 'queued', 'waits', 'run', 'first', 'queued', NULL, 1798801645.09619, 1798801645.09619, NULL, NULL, '\x82a776657273696f6e02a6636f6e666967c41fb3dca8990181ac636f6e666967757261626c6581a473686f70a56e6f727468', '\x82a5696e707574c412ab26e585019192a36c6f6791a56669727374a864656661756c7473c400');
INSERT INTO public.bsp_queue OVERRIDING SYSTEM VALUE VALUES (4, 'eae4b1c411c51751c218d0c68aec78d4', 'queued', 'waits', 'run', 'second', 'queued', NULL, 1798801645.10073, 1798801645.10073, NULL, NULL, '\x82a776657273696f6e02a6636f6e666967c41fb3dca8990181ac636f6e666967757261626c6581a473686f70a56e6f727468', '\x82a5696e707574c413ef13ef07019192a36c6f6791a67365636f6e64a864656661756c7473c400');
INSERT INTO public.bsp_queue OVERRIDING SYSTEM VALUE VALUES (5, '5b02c36f8a86901ce8040e6b826a300a', 'delayed', 'waits', 'run', 'delayed', 'queued', NULL, 1798801645.104352, 4952401645.104352, NULL, NULL, '\x82a776657273696f6e02a6636f6e666967c400', '\x82a5696e707574c400a864656661756c7473c400');


--
-- Data for Name: bsp_records; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'result:side', 'result:side', '\x65273fef0183a67772697465739193a5696e64657893c7000493c700010203a473696465c3a46e6578749191a56578747261a4676f746f91a56578747261');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'pause:sent:28b94d4ee10a4fa3.1', 'pause:sent:28b94d4ee10a4fa3.1', '\x1f49a2ab019193a573656e743fd9203063346262623832613030613664326538633165323739356266323532393132c0');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'trail:sent:28b94d4ee10a4fa3.1', 'trail:sent:28b94d4ee10a4fa3.1', '\x154db06e0181a561736b656481d9203063346262623832613030613664326538633165323739356266323532393132c42fb449efa50193a573656e743fd9203063346262623832613030613664326538633165323739356266323532393132c0');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'result:sent:28b94d4ee10a4fa3.0', 'result:sent:28b94d4ee10a4fa3.0', '\x57190eb20181a67772697465739192a36c6f679193c7000195c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17800a1790080c4083d5cf110f60022b5c0');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'once:22f489ee-d724-6361-b2bb-00da1e6c9873:ticket', 'once:22f489ee-d724-6361-b2bb-00da1e6c9873:ticket', '\xbdbd742b0192c7000107');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'answer:d2b61c46dc408aa47675fe03e40c0355', 'answer:d2b61c46dc408aa47675fe03e40c0355', '\xfd89d3cd0194c70020d92174657374732e64757261626c652e666f726d61745f312e67726170683a53697a65a56c61726765a54c41524745');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'asked:d2b61c46dc408aa47675fe03e40c0355', 'asked:d2b61c46dc408aa47675fe03e40c0355', '\x5d03e53701d9203938346262616437626430313037363834616535326136653135333234333035');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'value:log', 'value:log', '\x82d26ac10194d978696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420696e70757420a56669727374a56561726c79a465646974');
INSERT INTO public.bsp_records VALUES ('paused', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f49093e30516c86b4f125b7', 'pause:ask', 'pause:ask', '\x01781b5c01919381a67365636f6e6495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17803a1790480c4083d5cf110f60022b5d920343735396161656633303066613761393365383739613133663532666432393681a474797065a7696e7465676572');
INSERT INTO public.bsp_records VALUES ('paused', 'child:cc4b2481-0384-954d-bd97-c6c481ad7f21', '066400250f49093e30516c86b4f125b7', 'trail:ask', 'trail:ask', '\x04dee3010181a561736b656482d9206432623631633436646334303861613437363735666530336534306330333535c4303a7890bd0193a666697273743fd9206432623631633436646334303861613437363735666530336534306330333535c0d9203437353961616566333030666137613933653837396131336635326664323936c4786240dca2019381a67365636f6e6495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17803a1790480c4083d5cf110f60022b5d920343735396161656633303066613761393365383739613133663532666432393681a474797065a7696e7465676572');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'pause:child', 'pause:child', '\x01781b5c01919381a67365636f6e6495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17803a1790480c4083d5cf110f60022b5d920343735396161656633303066613761393365383739613133663532666432393681a474797065a7696e7465676572');
INSERT INTO public.bsp_records VALUES ('paused', '', '066400250f29a19976538175108fdd29', 'trail:child', 'trail:child', '\x04dee3010181a561736b656482d9206432623631633436646334303861613437363735666530336534306330333535c4303a7890bd0193a666697273743fd9206432623631633436646334303861613437363735666530336534306330333535c0d9203437353961616566333030666137613933653837396131336635326664323936c4786240dca2019381a67365636f6e6495c70021d92274657374732e64757261626c652e666f726d61745f312e67726170683a506f696e7482a17803a1790480c4083d5cf110f60022b5d920343735396161656633303066613761393365383739613133663532666432393681a474797065a7696e7465676572');
INSERT INTO public.bsp_records VALUES ('stopped', '', '0664002510367acfd6ba5639e5ae22c2', 'stops', 'stops', '\x8f33c2ff019291a47368697090');
INSERT INTO public.bsp_records VALUES ('stopped', '', '0664002510367acfd6ba5639e5ae22c2', 'breakpoint', 'breakpoint', '\x2da8802201c2');
INSERT INTO public.bsp_records VALUES ('asleep', '', '06640025129a799131968f8aaa952d7b', 'pause:wait', 'pause:wait', '\xa5571635019195cb3f847ae147ae147bd9203234623665373738613439666138363236646663343466346334393866353431c0cb41dacde23b422a06a5736c656570');
INSERT INTO public.bsp_records VALUES ('expired', '', '0664002513021a621e3a92ed886067c0', 'pause:wait', 'pause:wait', '\x7abcc594019194a8417070726f76653fd9206236343637633738306562303738386363326339633131333739373962633231c0cb41dacde23b43b85a');
INSERT INTO public.bsp_records VALUES ('expired', '', '0664002513021a621e3a92ed886067c0', 'trail:wait', 'trail:wait', '\x55a3ff6c0181a561736b656481d9206236343637633738306562303738386363326339633131333739373962633231c43be8a05e530194a8417070726f76653fd9206236343637633738306562303738386363326339633131333739373962633231c0cb41dacde23b43b85a');
INSERT INTO public.bsp_records VALUES ('asking', '', '066400251343b89d23bc23e7b80a576f', 'answer:ef13a037da0642db1bdeff9647bfd6da', 'answer:ef13a037da0642db1bdeff9647bfd6da', '\xa520514d01a672656d696e64');
INSERT INTO public.bsp_records VALUES ('asking', '', '066400251343b89d23bc23e7b80a576f', 'asked:ef13a037da0642db1bdeff9647bfd6da', 'asked:ef13a037da0642db1bdeff9647bfd6da', '\x1a2d316a01d9206330383436323132306430393236326539343832336237646661666461623764');
INSERT INTO public.bsp_records VALUES ('asking', '', '066400251343b89d23bc23e7b80a576f', 'pause:wait', 'pause:wait', '\x9e3ca9f9019194a7526566756e643fd9206337613163616130303264323666316136663634656663613161636563633663c0cb41f272fa6ed15642');
INSERT INTO public.bsp_records VALUES ('asking', '', '066400251343b89d23bc23e7b80a576f', 'trail:wait', 'trail:wait', '\x106b245b0181a561736b656482d9206566313361303337646130363432646231626465666639363437626664366461c43aacccf4800193b053656e6420612072656d696e6465723fd9206566313361303337646130363432646231626465666639363437626664366461c0d9206337613163616130303264323666316136663634656663613161636563633663c43a5029f5350194a7526566756e643fd9206337613163616130303264323666316136663634656663613161636563633663c0cb41f272fa6ed15642');


--
-- Data for Name: bsp_schedule; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_schedule VALUES ('asleep', 'waits', 1798801645.033815, 1798801645.033815, NULL, false);
INSERT INTO public.bsp_schedule VALUES ('expired', 'waits', 1798801645.058127, 1798801645.058127, NULL, false);
INSERT INTO public.bsp_schedule VALUES ('asking', 'waits', 4952401645.083559, 4952401645.083559, NULL, true);
INSERT INTO public.bsp_schedule VALUES ('queued', 'waits', NULL, 1798801645.09619, '0aa328591de4c086031b0d460a9ea3ab', false);
INSERT INTO public.bsp_schedule VALUES ('delayed', 'waits', NULL, 4952401645.104352, '5b02c36f8a86901ce8040e6b826a300a', false);


--
-- Data for Name: bsp_threads; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.bsp_threads VALUES ('stopped', 'stopped', 'payments', NULL, 'stopped', false, 1798801644.858144, 1798801644.869234, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('done', 'done', 'waits', NULL, 'done', false, 1798801644.874499, 1798801644.998074, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('paused', 'paused', 'orders', NULL, 'interrupted', false, 1798801644.785203, 1798801644.827372, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('asleep', 'asleep', 'waits', NULL, 'sleeping', false, 1798801645.013396, 1798801645.032318, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('expired', 'expired', 'waits', NULL, 'interrupted', false, 1798801645.038852, 1798801645.053847, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('at a breakpoint \x00', 'at a breakpoint \x00', 'orders', NULL, 'interrupted', false, 1798801644.828799, 1798801644.855733, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('asking', 'asking', 'waits', NULL, 'interrupted', false, 1798801645.059099, 1798801645.085006, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('queued', 'queued', 'waits', NULL, 'queued', false, 1798801645.096052, 1798801645.096052, NULL, NULL, NULL);
INSERT INTO public.bsp_threads VALUES ('delayed', 'delayed', 'waits', NULL, 'queued', false, 1798801645.104288, 1798801645.104288, NULL, NULL, NULL);


--
-- Data for Name: bsp_voided; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Name: bsp_queue_seq_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.bsp_queue_seq_seq', 5, true);


--
-- Name: bsp_checkpoints bsp_checkpoints_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.bsp_checkpoints
    ADD CONSTRAINT bsp_checkpoints_pkey PRIMARY KEY (thread, ns_key, id);


--
-- Name: bsp_queue bsp_queue_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.bsp_queue
    ADD CONSTRAINT bsp_queue_pkey PRIMARY KEY (id);


--
-- Name: bsp_records bsp_records_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.bsp_records
    ADD CONSTRAINT bsp_records_pkey PRIMARY KEY (thread, ns_key, checkpoint_id, record_key);


--
-- Name: bsp_schedule bsp_schedule_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.bsp_schedule
    ADD CONSTRAINT bsp_schedule_pkey PRIMARY KEY (thread);


--
-- Name: bsp_threads bsp_threads_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.bsp_threads
    ADD CONSTRAINT bsp_threads_pkey PRIMARY KEY (thread);


--
-- Name: bsp_backlog; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_backlog ON public.bsp_queue USING btree (graph) WHERE ((state = 'queued'::text) AND (NULLIF(kind, 'signal'::text) IS NOT NULL));


--
-- Name: bsp_queue_by_key; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX bsp_queue_by_key ON public.bsp_queue USING btree (graph, key) WHERE (key IS NOT NULL);


--
-- Name: bsp_queue_by_thread; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_queue_by_thread ON public.bsp_queue USING btree (thread, state, kind, due_at, seq);


--
-- Name: bsp_schedule_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_schedule_by_time ON public.bsp_schedule USING btree (graph, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: bsp_threads_by_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_threads_by_owner ON public.bsp_threads USING hash (owner) WHERE (owner IS NOT NULL);


--
-- Name: bsp_threads_by_status; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_threads_by_status ON public.bsp_threads USING btree (COALESCE(status, 'stopped'::text), thread);


--
-- Name: bsp_voided_by_attempt; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX bsp_voided_by_attempt ON public.bsp_voided USING btree (attempt);


--
-- PostgreSQL database dump complete
--


