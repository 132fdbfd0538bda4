// Package fleet sets up what a fleet needs, all of it disposable: a PostgreSQL
// server, a pooler, and hosts on a network of their own. The server's programs
// must be on PATH.
package fleet

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// The login that owns the server's one database, fleet. It is no superuser.
const (
	User     = "runner"
	Password = "hunter2-Zq7x"
)

// Server is a PostgreSQL server with its default limits. It offers TLS, and
// asks for a password on every connection but those to its socket.
type Server struct {
	Host, Port string
	Socket     string // the folder of its socket
	CA         string // the file that vouches for its certificate

	t       harness.T
	w       *harness.World
	enter   []string // goes before each of its programs
	args    []string
	process *harness.Process
}

// NewServer starts a server on the loopback interface. Each setting is NAME=VALUE.
func NewServer(t harness.T, settings ...string) *Server {
	t.Helper()
	s := &Server{Host: "127.0.0.1", Port: freePort(t), t: t, w: harness.New(t, harness.Unprivileged, harness.Bare)}
	s.create(settings)
	return s
}

func freePort(t harness.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func must(t harness.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("fleet: %v", err)
	}
}

func (s *Server) create(settings []string) {
	s.t.Helper()
	s.w.Life, s.Socket = 20*harness.Patience, s.w.Dir
	must(s.t, os.Chmod(s.w.Dir, 0o777)) // for the server's user
	s.launch("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "data").Wait().Exits(0)
	certificate, key := selfSigned(s.t, s.Host)
	s.CA = s.write("server.crt", certificate)
	s.args = []string{"-D", "data", "-h", s.Host, "-p", s.Port, "-k", s.Socket}
	for _, setting := range append([]string{
		"ssl=on", "ssl_cert_file=" + s.CA, "ssl_key_file=" + s.write("server.key", key),
		"hba_file=" + s.write("hba.conf", "local all all trust\nhost all all all scram-sha-256\n"),
		"password_encryption=scram-sha-256", "dynamic_shared_memory_type=mmap",
	}, settings...) {
		s.args = append(s.args, "-c", setting)
	}
	s.Start()
	s.SQL("postgres", fmt.Sprintf("CREATE ROLE %s LOGIN CREATEDB PASSWORD '%s'", User, Password))
	s.SQL("postgres", "CREATE DATABASE fleet OWNER "+User)
}

// write makes a file that the server's user owns.
func (s *Server) write(name, content string) string {
	path := s.w.Write(name, content)
	if os.Geteuid() == 0 {
		must(s.t, os.Chown(path, harness.Nobody, harness.Nobody))
	}
	return path
}

func (s *Server) launch(program string, args ...string) *harness.Process {
	s.t.Helper()
	path, err := exec.LookPath(program)
	must(s.t, err)
	line := append(append(s.enter[:len(s.enter):len(s.enter)], path), args...)
	return s.w.Launch(s.w.Program(line[0], line[1:]...))
}

// Start starts a server that is down, and waits until it takes connections.
func (s *Server) Start() {
	s.t.Helper()
	// After a Kill it refuses to start until the last old process is gone.
	harness.Until(s.t, "the server to start", func() bool {
		p := s.launch("postgres", s.args...)
		s.process = p
		harness.Eventually(func() bool {
			_, err := s.query("postgres", "")
			return err == nil || !p.Running()
		})
		return p.Running()
	})
	p := s.process
	s.t.Cleanup(func() {
		_ = p.Cmd.Process.Signal(syscall.SIGQUIT) // it may be down already
		p.Wait()
	})
}

// Stop shuts the server down in good order.
func (s *Server) Stop() {
	s.process.Signal(syscall.SIGINT)
	s.process.Wait()
}

// URL returns the address of the database, with all that is needed to log in.
func (s *Server) URL() string {
	return fmt.Sprintf("postgres://%s:%s@%s/fleet?sslrootcert=%s", User, Password, net.JoinHostPort(s.Host, s.Port), s.CA)
}

// SQL runs statements as the superuser, and returns the last one's first value.
func (s *Server) SQL(database, sql string) string {
	s.t.Helper()
	value, err := s.query(database, sql)
	must(s.t, err)
	return value
}

func (s *Server) query(database, sql string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	c, err := pgconn.Connect(ctx, fmt.Sprintf("user=postgres host=%s port=%s dbname=%s", s.Socket, s.Port, database))
	if err != nil {
		return "", err
	}
	defer c.Close(ctx)
	results, err := c.Exec(ctx, sql).ReadAll()
	if n := len(results); err == nil && n > 0 && len(results[n-1].Rows) > 0 {
		return string(results[n-1].Rows[0][0]), nil
	}
	return "", err
}

// Connections counts the server's connections of [User].
func (s *Server) Connections() int {
	n, _ := strconv.Atoi(s.SQL("postgres", "SELECT count(*) FROM pg_stat_activity WHERE usename='"+User+"'"))
	return n
}

// Pooler starts PgBouncer before the server, pooling by transaction with its
// default pool of 20, and returns the URL of the database through it.
func (s *Server) Pooler() string { return s.PoolerFor(500) }

// PoolerFor is Pooler with room for that many clients.
func (s *Server) PoolerFor(clients int) string {
	return s.PoolerWith("pool_mode = transaction", "max_client_conn = "+strconv.Itoa(clients))
}

// PoolerWith is Pooler with PgBouncer's own defaults, and the given lines of settings.
func (s *Server) PoolerWith(settings ...string) string {
	s.t.Helper()
	port := freePort(s.t)
	config := s.write("pgbouncer.ini", strings.Join([]string{
		"[databases]", "* = host=" + s.Host + " port=" + s.Port,
		"[pgbouncer]", "listen_addr = " + s.Host, "listen_port = " + port, "unix_socket_dir =",
		strings.Join(settings, "\n"), "log_connections = 0", "log_disconnections = 0",
		"auth_type = scram-sha-256", "auth_file = " + s.write("users.txt", fmt.Sprintf("%q %q\n", User, Password)), "",
	}, "\n"))
	s.launch("pgbouncer", config).Await("process up")
	return fmt.Sprintf("postgres://%s:%s@%s/fleet?sslmode=disable", User, Password, net.JoinHostPort(s.Host, port))
}

// Join makes a world's programs a host of that name, on the database at url.
func Join(w *harness.World, name, url string) *harness.World {
	w.Setenv("DEADBOLT_DB", url)
	w.Setenv("DEADBOLT_HOST", name)
	return w
}

// Apart returns a new world that is joined, and shares no registry with root's worlds, so that their runs are not local to it.
func Apart(t harness.T, name, url string) *harness.World {
	t.Helper()
	return Join(harness.New(t, harness.Root, harness.Unprivileged), name, url)
}
