-- Format 1, which migrations add to.
--
-- A column exists only if a query selects by it or an admission
-- changes it; the rest of a row is a JSON document. What an agent wrote is
-- bytea, as it may hold any byte.

CREATE TABLE deadbolt.ledger (
	format integer NOT NULL,
	doc    text NOT NULL
);

-- The free space lets a new version of a row stay on its page, and so out of
-- the indexes.
CREATE TABLE deadbolt.runs (
	id        text COLLATE "C" PRIMARY KEY,
	root      text COLLATE "C" NOT NULL,
	parent    text COLLATE "C" NOT NULL,
	name      text COLLATE "C" NOT NULL,
	until     bigint NOT NULL,
	calls     bigint NOT NULL,
	spent     bigint NOT NULL,
	own_spent bigint NOT NULL,
	first_seq bigint NOT NULL,
	last_seq  bigint NOT NULL,
	chain_len bigint NOT NULL,
	chain_seq bigint NOT NULL,
	link      bytea NOT NULL,
	doc       text NOT NULL
) WITH (fillfactor = 60);
CREATE INDEX ON deadbolt.runs (until);
CREATE INDEX ON deadbolt.runs (parent, until) WHERE parent <> '';
CREATE INDEX ON deadbolt.runs (name, until) WHERE name <> '';

-- Each value stands for a block of record numbers.
CREATE SEQUENCE deadbolt.numbers INCREMENT 4;

CREATE TABLE deadbolt.records (
	seq      bigint PRIMARY KEY,
	chain    text COLLATE "C" NOT NULL,
	run      text COLLATE "C" NOT NULL,
	time     bigint NOT NULL,
	class    text NOT NULL,
	kind     text NOT NULL,
	payload  text NOT NULL,
	premises text NOT NULL,
	dest     bytea,
	note     bytea NOT NULL,
	link     bytea NOT NULL
);
CREATE INDEX ON deadbolt.records (chain, seq);

CREATE TABLE deadbolt.tallies (
	run   text COLLATE "C",
	tool  text COLLATE "C",
	code  text COLLATE "C",
	count bigint NOT NULL,
	last  bigint NOT NULL,
	PRIMARY KEY (run, tool, code)
) WITH (fillfactor = 60);

CREATE TABLE deadbolt.credentials (
	hash text COLLATE "C" PRIMARY KEY,
	id   text COLLATE "C" NOT NULL UNIQUE,
	doc  text NOT NULL
);

CREATE TABLE deadbolt.grants (
	run   text COLLATE "C",
	nonce text COLLATE "C",
	doc   text NOT NULL,
	PRIMARY KEY (run, nonce)
);

CREATE TABLE deadbolt.requests (
	id        text COLLATE "C" PRIMARY KEY,
	run       text COLLATE "C" NOT NULL,
	place     bigint GENERATED ALWAYS AS IDENTITY,
	doc       text NOT NULL,
	arguments bytea
);
CREATE INDEX ON deadbolt.requests (run);

-- The functions decide nothing. They hold the frequent statements, because the
-- server keeps the plans of a function, and a pooler keeps no prepared statement.

-- enter_1 begins every transaction, and returns the time. A format that this
-- release must not touch drops it.
CREATE FUNCTION deadbolt.enter_1(lock_limit text, hold_limit text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('lock_timeout', lock_limit, true)
		|| set_config('idle_in_transaction_session_timeout', hold_limit, true)
		|| set_config('bytea_output', 'hex', true);
BEGIN
	IF current_setting('synchronous_commit') = 'off' THEN
		ignored := set_config('synchronous_commit', 'on', true);
	END IF;
	RETURN floor(date_part('epoch', statement_timestamp()) * 1000);
END $$;

-- stamp returns the time, and the first of a block of record numbers.
CREATE FUNCTION deadbolt.stamp() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	RETURN floor(date_part('epoch', clock_timestamp()) * 1000)::bigint::text || ' ' || nextval('deadbolt.numbers')::text;
END $$;

-- lineage returns a run and its ancestors, after locking their root if asked to.
CREATE FUNCTION deadbolt.lineage(wanted text, locked boolean) RETURNS SETOF deadbolt.runs LANGUAGE plpgsql AS $$
DECLARE
	run deadbolt.runs;
BEGIN
	IF locked THEN
		SELECT * INTO run FROM deadbolt.runs WHERE id = wanted AND root = wanted FOR NO KEY UPDATE;
		IF FOUND THEN
			RETURN NEXT run;
			RETURN;
		END IF;
		PERFORM FROM deadbolt.runs WHERE id = (SELECT root FROM deadbolt.runs WHERE id = wanted) FOR NO KEY UPDATE;
		IF NOT FOUND THEN
			RETURN;
		END IF;
	END IF;
	FOR depth IN 0..64 LOOP
		SELECT * INTO run FROM deadbolt.runs WHERE id = wanted;
		EXIT WHEN NOT FOUND;
		RETURN NEXT run;
		EXIT WHEN run.id = run.root;
		wanted := run.parent;
	END LOOP;
END $$;

-- newest returns the number of the last record of a tree, or with '' of the store.
CREATE FUNCTION deadbolt.newest(tree text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
	IF tree = '' THEN
		RETURN (SELECT max(seq) FROM deadbolt.records);
	END IF;
	RETURN (SELECT chain_seq FROM deadbolt.runs WHERE id = tree);
END $$;

CREATE FUNCTION deadbolt.put_run(text, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bytea, text, bigint, text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	UPDATE deadbolt.runs SET calls = $2, spent = $3, own_spent = $4, first_seq = $5, last_seq = $6,
		chain_len = $7, chain_seq = $8, link = $9, name = $10, until = $11, doc = $12 WHERE id = $1;
END $$;

CREATE FUNCTION deadbolt.put_meter(text, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	UPDATE deadbolt.runs SET calls = $2, spent = $3, own_spent = $4, first_seq = $5, last_seq = $6,
		chain_len = $7, chain_seq = $8, link = $9 WHERE id = $1;
END $$;

CREATE FUNCTION deadbolt.add_record(bigint, text, text, bigint, text, text, text, text, bytea, bytea, bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO deadbolt.records VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);
END $$;

CREATE FUNCTION deadbolt.add_tally(text, text, text, bigint, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	UPDATE deadbolt.tallies SET count = count + $4, last = $5 WHERE run = $1 AND tool = $2 AND code = $3;
	IF NOT FOUND THEN
		INSERT INTO deadbolt.tallies VALUES ($1, $2, $3, $4, $5);
	END IF;
END $$;
