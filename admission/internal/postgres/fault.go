package postgres

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/store"
)

const insufficientPrivilege = "42501"

// fault is a failure of the server, or of the way to it. It keeps only words,
// because pgx's errors carry the settings, and so the password.
type fault struct {
	text   string // the cause and the remedy
	state  string // the server's SQLSTATE, if it answered
	silent bool   // the server cannot be reached, and finding that out took time
	full   bool   // the server, or its pooler, has no connection to spare
	final  bool   // the call is not to be made again
	doubt  bool   // a commit was sent, and may or may not have been made
}

func (f *fault) Error() string {
	if f.doubt {
		return "it is not known whether the change was made, so it counts as refused: " + f.text
	}
	return f.text
}

func (f *fault) Is(target error) bool { return f.doubt && target == store.ErrInDoubt }

// conflict reports whether the transaction was undone only because of another.
func (f *fault) conflict() bool {
	switch f.state {
	case "23505", "40001", "40P01", "55P03", "25P03": // same key, serialization, deadlock, lockLimit, holdLimit
		return true
	}
	return false
}

func newFault(err error) *fault {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return &fault{text: e.Message + remedy(e), state: e.Code, full: e.Code == "53300" || poolerFull(e)}
	}
	const plain = "; or add sslmode=disable to the URL if the network is trusted"
	certificate, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	lookup, unresolved := errors.AsType[*net.DNSError](err)
	network, _ := errors.AsType[net.Error](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	causes := causesBesidesTLS(err)
	switch {
	case errors.Is(err, errStandby):
		return &fault{text: errStandby.Error()}
	case unverified:
		return &fault{text: fmt.Sprintf("the server's certificate is not trusted (%v); "+
			"name its authority with sslrootcert=FILE in the URL, and use the host name that it bears", certificate.Err)}
	case errors.Is(err, errUnanswered):
		return &fault{text: errUnanswered.Error(), silent: true}
	case len(causes) == 0:
		return &fault{text: "the server does not offer TLS; turn on its ssl setting" + plain}
	case unresolved:
		return &fault{text: "cannot find the host: " + lookup.Err + "; check its name in the URL", silent: !lookup.IsNotFound}
	case pgconn.Timeout(err) || network != nil && network.Timeout():
		return &fault{text: "the server does not answer; check the network and the server", silent: true}
	case errno != 0:
		text := "cannot reach the server: " + errno.Error() + "; check that it runs at that address"
		return &fault{text: text, silent: errno == syscall.EHOSTUNREACH}
	}
	return &fault{text: "the connection failed: " + causes[0]}
}

// causesBesidesTLS returns a line for each attempt to connect, except those that found no TLS on
// offer. If there is another, TLS was not needed there, and is not to blame.
func causesBesidesTLS(err error) []string {
	if e, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		err = e.Unwrap()
	}
	return slices.DeleteFunc(strings.Split(err.Error(), "\n"), func(line string) bool {
		return strings.Contains(line, "server refused TLS connection") // pgx has no type for it
	})
}

// poolerFull knows PgBouncer's refusal by its words, as all its errors have one code.
func poolerFull(e *pgconn.PgError) bool {
	return e.Code == "08P01" && strings.Contains(e.Message, "no more connections allowed")
}

func remedy(e *pgconn.PgError) string {
	switch {
	case strings.HasPrefix(e.Code, "28"), e.Code == "08P01" && strings.Contains(e.Message, "authentication failed"):
		return "; the login is refused, so check the user and the password " +
			"(in the URL, PGPASSWORD or ~/.pgpass), and the server's pg_hba.conf"
	case e.Code == "3D000":
		return "; make it with 'createdb', and deadbolt makes its own tables"
	case e.Code == insufficientPrivilege:
		return "; the role lacks a privilege: it needs CREATE on the database for the first use, and after that " + grants
	case e.Code == "53300":
		return moreConnections + "max_connections"
	case poolerFull(e):
		return "; each run holds one connection, so raise the pooler's max_client_conn"
	case e.Code == "55P03":
		return "; another writer holds the run, so try again"
	case e.Code == "42883":
		return "; the schema has been changed, most likely by a newer release, so upgrade deadbolt"
	case e.Code == "42P01", e.Code == "42703", e.Code == "3F000":
		return "; the schema deadbolt is damaged, or was dropped or made by another program"
	}
	return ""
}

func damaged(format string, args ...any) error {
	return &fault{text: "the store is damaged: " + fmt.Sprintf(format, args...), state: "XX001"}
}
