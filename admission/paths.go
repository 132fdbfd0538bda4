package admission

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/mirror"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/postgres"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/private"
	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

const (
	usualDB     = "~/.deadbolt/deadbolt.db"
	usualMirror = "~/.deadbolt/deadbolt-events.jsonl"
	// spareSuffix names the usual database's mirror where another store has the usual one.
	spareSuffix = "-events.jsonl"
	// successorSuffix names the folder of the store that was imported from a database in its place.
	successorSuffix = "-imported"
)

// Paths locates a store.
type Paths struct {
	// DB is the path of an SQLite database, or a postgres:// URL. As that may
	// hold a password, show String in its place.
	DB string
	// Events is the JSON Lines mirror; if empty, beside DB. A shared store has none.
	Events string
}

// Shared reports whether the store is on a PostgreSQL server.
func (p Paths) Shared() bool { return postgres.IsURL(p.DB) }

// String names the store for people. Of a URL it shows only the servers and
// the database.
func (p Paths) String() string {
	if !p.Shared() && !looksRemote(p.DB) {
		return p.DB
	}
	address, err := p.address()
	if err != nil {
		return "(a malformed database URL)"
	}
	return address.String()
}

// Secrets names the variables of this process's environment with which it
// connects to a shared store. No supervised command should be given them.
func (p Paths) Secrets() []string {
	if !p.Shared() {
		return nil
	}
	address, _ := p.address() // with a malformed URL, any of them may have been meant
	return address.Variables()
}

func (p Paths) address() (postgres.Address, error) {
	if !p.Shared() {
		return nil, errorf(CodeUnavailable, "DEADBOLT_DB is neither the path of a file nor a URL that deadbolt knows; "+
			"give postgres://USER@HOST/DATABASE, with no quotes or spaces around it")
	}
	address, err := postgres.ParseAddress(p.DB)
	if err != nil {
		return nil, errorf(CodeUnavailable, "the database URL in DEADBOLT_DB is malformed: %v", err)
	}
	return address, nil
}

// looksRemote reports whether db was meant for a server. Taken as a path, it
// would give a private store, in a file named after a password.
func looksRemote(db string) bool {
	return strings.Contains(db, "://") || strings.HasPrefix(db, "postgres:") || strings.HasPrefix(db, "postgresql:") ||
		strings.Contains(db, "password=") || strings.Contains(db, "dbname=") || strings.HasPrefix(db, "host=")
}

// PathsFromEnv returns the absolute paths in DEADBOLT_DB and DEADBOLT_EVENTS,
// which default to deadbolt.db and deadbolt-events.jsonl in ~/.deadbolt. Where
// the default mirror is another store's, the mirror lies beside the database.
// A shared store has no mirror, and leaves DEADBOLT_EVENTS to the local one.
// PathsFromEnv opens and changes no file.
func PathsFromEnv() (Paths, error) {
	events := os.Getenv("DEADBOLT_EVENTS")
	if p := (Paths{DB: os.Getenv("DEADBOLT_DB")}); p.Shared() {
		return p.absolute()
	}
	p, err := Paths{DB: cmp.Or(os.Getenv("DEADBOLT_DB"), usualDB), Events: events}.absolute()
	if err != nil || events != "" {
		return p, err
	}
	usual, err := absolute(usualMirror)
	// Open makes a mirror beside the database first and the usual one last, so
	// in this order the answer holds while another process makes the store.
	if taken := err != nil || exists(usual) && !exists(p.DB); !taken && !exists(p.Events) {
		p.Events = usual
	}
	return p, nil
}

// Files returns how the absolute path of each file of a local store begins.
// They include those of a store that it was imported from and stands in for.
func (p Paths) Files() []string {
	p, err := p.absolute()
	if err != nil || p.Shared() {
		return nil
	}
	files := []string{p.DB, p.Events}
	if old, imported := strings.CutSuffix(filepath.Dir(p.DB), successorSuffix); imported && exists(old) {
		files = append(files, old)
		if oldMirror, err := absolute(os.Getenv("DEADBOLT_EVENTS")); err == nil {
			files = append(files, oldMirror)
		}
	}
	return files
}

// CheckNew returns the reason, if it sees one, why Open could not make a local
// store that does not exist yet. It changes no file.
func (p Paths) CheckNew() error {
	p, err := p.absolute()
	if err != nil || p.Shared() {
		return err
	}
	err = cmp.Or(private.CheckNewFolder(filepath.Dir(p.DB)), private.CheckNewFolder(filepath.Dir(p.Events)))
	return unavailable(cmp.Or(err, mirror.CheckEmpty(p.Events, false)))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func mirrorBeside(db string) string {
	if filepath.Base(db) == filepath.Base(usualDB) && exists(db+spareSuffix) {
		return db + spareSuffix
	}
	return strings.TrimSuffix(db, ".db") + "-events.jsonl"
}

// reserveSpareMirror is for an open store. If that has the usual mirror, and the
// usual database is yet to be made, it leaves that one an empty mirror of its
// own. Otherwise the usual database would seem to have been lost.
func (p Paths) reserveSpareMirror() {
	db, _ := absolute(usualDB)
	if mirror, _ := absolute(usualMirror); p.Events != mirror || p.DB == db || exists(db) {
		return
	}
	if file, err := private.Open(db+spareSuffix, os.O_RDONLY|os.O_CREATE); err == nil {
		file.Close()
	}
}

// Key returns 16 hexadecimal digits that name the store. They are the same by
// any path to its folder, for any login to its server, and whether or not the
// store exists.
func (p Paths) Key() string {
	name := p.String()
	if !p.Shared() {
		found, _ := Paths{DB: name}.absolute()
		name = private.Resolve(cmp.Or(found.DB, name))
	}
	return text.ShortHash(name)
}

func (p Paths) absolute() (Paths, error) {
	if p.Shared() || looksRemote(p.DB) {
		if _, err := p.address(); err != nil {
			return Paths{}, err
		}
		if p.Events != "" {
			return Paths{}, errorf(CodeUnavailable,
				"a store on PostgreSQL has no mirror file; leave Events empty, and take a feed from Gate.Events")
		}
		return p, nil
	}
	db, err := absolute(p.DB)
	if err != nil {
		return Paths{}, err
	}
	if exists(db + successorSuffix) {
		return pathsIn(db + successorSuffix), nil
	}
	events, err := absolute(cmp.Or(p.Events, mirrorBeside(db)))
	return Paths{DB: db, Events: events}, err
}

func pathsIn(folder string) Paths {
	return Paths{DB: filepath.Join(folder, filepath.Base(usualDB)), Events: filepath.Join(folder, filepath.Base(usualMirror))}
}

func absolute(path string) (string, error) {
	name := filepath.Base(path)
	if path == "" || name == ":memory:" || strings.HasPrefix(name, "file:") || strings.HasPrefix(path, "file:") {
		return "", errorf(CodeUnavailable, "%q is not the path of a file; the store must be on disk", path)
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", errorf(CodeUnavailable, "cannot find %s: %v; set HOME, or DEADBOLT_DB to a full path", path, err)
		}
		path = filepath.Join(home, rest)
	}
	path, err := filepath.Abs(path)
	return path, unavailable(err)
}
