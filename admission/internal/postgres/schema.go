package postgres

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

//go:embed schema.sql
var firstFormat string

// migrations only ever grows at its end, by {SQL: "CREATE TABLE …"}.
// Package sqlite has its twin. A breaking
// one must also replace deadbolt.enter_1, to stop the processes that are connected.
var migrations = store.Migrations{
	{SQL: `CREATE TABLE deadbolt.bills (run text COLLATE "C" PRIMARY KEY, doc text NOT NULL)`},
	{SQL: detailsSchema},
}

// What a migration adds has the ledger's owner and grants, whoever runs it. A role
// that lacked a privilege on a new table would be refused, by older releases too.
const (
	becomeOwner = "SELECT set_config('role',pg_get_userbyid(relowner),true) FROM pg_class WHERE oid='deadbolt.ledger'::regclass;"
	copyGrants  = `DO $$ DECLARE statement text; BEGIN
		FOR statement IN SELECT format('GRANT %s ON %s TO %s', g.privilege_type, added.oid::regclass,
				CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END)
			FROM pg_class ledger, aclexplode(ledger.relacl) g, pg_class added
			WHERE ledger.oid='deadbolt.ledger'::regclass AND added.relkind='r' AND added.xmin=pg_current_xact_id()::xid
		LOOP EXECUTE statement; END LOOP; END $$;`
)

const (
	oldestServer = 13
	// block is how many record numbers one value of the sequence stands for:
	// enough for nearly every admission.
	block = 4

	// Keys of advisory locks, which are per database. The first half spells DBLT.
	schemaLock = "1145195604,1"
	ledgerLock = "1145195604,2"

	grants = "USAGE on the schema deadbolt, USAGE and SELECT on its sequences, and SELECT, INSERT, UPDATE and DELETE on its tables"
)

// contents is what a database holds under our name.
type contents struct {
	schema, tables bool
	migrated       int64
}

func (c contents) current() bool { return c.tables && c.migrated >= int64(len(migrations)) }

// prepare makes or migrates the schema, in one transaction, and checks that the
// role can use it. Any number of hosts may do so at once.
func prepare(ctx context.Context, c *conn) error {
	if err := checkServer(c); err != nil {
		return err
	}
	found, err := inspect(ctx, c)
	if err != nil || found.current() {
		return err
	}
	_, err = c.query(ctx, bulkLimit, bind("BEGIN ISOLATION LEVEL READ COMMITTED;SET LOCAL idle_in_transaction_session_timeout=?;"+
		"SELECT pg_advisory_xact_lock("+schemaLock+")", pauseLimit.Milliseconds()))
	if err != nil {
		return err
	}
	found, err = inspect(ctx, c)
	if err != nil || found.current() {
		return err
	}
	if !found.tables {
		if err := create(ctx, c, found); err != nil {
			return err
		}
	}
	return migrate(ctx, c, found.migrated)
}

// create makes format 1.
func create(ctx context.Context, c *conn, found contents) error {
	ledger, err := json.Marshal(store.Ledger{ID: strings.ToLower(rand.Text()[:12])})
	if err != nil {
		return err
	}
	sql := firstFormat + bind("INSERT INTO deadbolt.ledger VALUES(1,?)", string(ledger))
	if !found.schema {
		sql = "CREATE SCHEMA deadbolt;" + sql
	}
	_, err = c.query(ctx, bulkLimit, sql)
	return err
}

// migrate makes the changes that the schema lacks, and commits.
func migrate(ctx context.Context, c *conn, done int64) error {
	sql, err := migrations.Pending(done, func() (int64, error) {
		// No run is made while this lock is held.
		rows, err := c.query(ctx, bulkLimit, "SELECT pg_advisory_xact_lock("+ledgerLock+");"+
			"SELECT count(*) FROM deadbolt.runs WHERE until>date_part('epoch',clock_timestamp())*1000")
		if err != nil {
			return 0, err
		}
		return rows[1].integer(0), nil
	})
	if err != nil {
		return err
	}
	sql += bind("CREATE TABLE IF NOT EXISTS deadbolt.migrations (done integer NOT NULL);INSERT INTO deadbolt.migrations VALUES(?);"+
		"UPDATE deadbolt.ledger SET format=? WHERE format<?;", int64(len(migrations)), migrations.Format(), migrations.Format())
	_, err = c.query(ctx, bulkLimit, becomeOwner+sql+copyGrants+"COMMIT")
	if f := faultOf(err); f != nil && f.state == insufficientPrivilege {
		f.text = "the schema needs an upgrade that only its owner can make; run 'deadbolt doctor' of this release once as that role"
	}
	return err
}

func checkServer(c *conn) error {
	major, _, _ := strings.Cut(c.pg.ParameterStatus("server_version"), ".")
	if n, err := strconv.Atoi(major); err == nil && n < oldestServer {
		return &fault{text: fmt.Sprintf("the server is PostgreSQL %d; deadbolt needs %d or later", n, oldestServer)}
	}
	return nil
}

// inspect asks the catalog itself, whose caches may lag behind another host's
// creation. It refuses a schema that this role or this release cannot use.
func inspect(ctx context.Context, c *conn) (found contents, err error) {
	rows, err := c.query(ctx, answerLimit, `SELECT current_setting('server_encoding');
		SELECT c.relname, (SELECT min(p) FROM unnest(ARRAY['SELECT','INSERT','UPDATE','DELETE']) p
				WHERE c.relkind='r' AND NOT has_table_privilege(c.oid,p)),
			CASE WHEN c.relname='numbers' AND c.relkind='S'
				THEN has_sequence_privilege(c.oid,'USAGE') AND has_sequence_privilege(c.oid,'SELECT') END
		FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace=n.oid AND c.relkind IN ('r','S') WHERE n.nspname='deadbolt'`)
	if err != nil {
		return found, err
	}
	if encoding := rows[0].text(0); encoding != "UTF8" && encoding != "SQL_ASCII" {
		return found, &fault{text: "the database has the encoding " + encoding +
			"; make one with 'createdb --encoding UTF8 --template template0'"}
	}
	tables, lacking := map[string]bool{}, ""
	for _, r := range rows[1:] {
		found.schema = true
		if !r.null(0) {
			tables[r.text(0)] = true
		}
		if !r.null(1) {
			lacking = r.text(1) + " on the table deadbolt." + r.text(0)
		} else if r.text(2) == "f" {
			lacking = "the use of the sequence deadbolt.numbers"
		}
	}
	switch {
	case len(tables) == 0:
		return found, nil
	case !tables["ledger"]:
		return found, &fault{text: "the schema deadbolt holds tables of another program, and is left as it is; use another database"}
	case lacking != "":
		return found, &fault{text: "the role lacks a privilege: " + lacking + "; grant it " + grants}
	}
	sql := "SELECT format,0 FROM deadbolt.ledger"
	if tables["migrations"] {
		sql = "SELECT format,(SELECT greatest(max(done),0) FROM deadbolt.migrations) FROM deadbolt.ledger"
	}
	rows, err = c.query(ctx, answerLimit, sql)
	if err != nil {
		return found, err
	}
	if len(rows) != 1 || rows[0].integer(0) < 1 {
		return found, damaged("its ledger is missing")
	}
	if err := migrations.CheckFormat(rows[0].integer(0)); err != nil {
		return found, &fault{text: "the schema " + err.Error()}
	}
	found.tables, found.migrated = true, rows[0].integer(1)
	return found, nil
}

// The cascade also serves a prune by a release that knows of no details.
const detailsSchema = `CREATE TABLE deadbolt.details (
	seq    bigint PRIMARY KEY REFERENCES deadbolt.records ON DELETE CASCADE,
	detail bytea NOT NULL
);
CREATE FUNCTION deadbolt.add_detail(bigint, bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO deadbolt.details VALUES ($1, $2);
END $$`
