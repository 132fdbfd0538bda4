package postgres

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
)

// IsURL reports whether s is meant to name a PostgreSQL database.
func IsURL(s string) bool {
	return strings.HasPrefix(s, "postgres://") || strings.HasPrefix(s, "postgresql://")
}

// variables pairs each environment variable that pgx reads with its setting.
var variables = [...][2]string{
	{"PGAPPNAME", "application_name"},
	{"PGCHANNELBINDING", "channel_binding"},
	{"PGCONNECT_TIMEOUT", "connect_timeout"},
	{"PGDATABASE", "dbname"},
	{"PGHOST", "host"},
	{"PGMAXPROTOCOLVERSION", "max_protocol_version"},
	{"PGMINPROTOCOLVERSION", "min_protocol_version"},
	{"PGOPTIONS", "options"},
	{"PGPASSFILE", "passfile"},
	{"PGPASSWORD", "password"},
	{"PGPORT", "port"},
	{"PGREQUIREAUTH", "require_auth"},
	{"PGSERVICE", "service"},
	{"PGSERVICEFILE", "servicefile"},
	{"PGSSLCERT", "sslcert"},
	{"PGSSLCERTMODE", "sslcertmode"},
	{"PGSSLKEY", "sslkey"},
	{"PGSSLMODE", "sslmode"},
	{"PGSSLNEGOTIATION", "sslnegotiation"},
	{"PGSSLPASSWORD", "sslpassword"},
	{"PGSSLROOTCERT", "sslrootcert"},
	{"PGSSLSNI", "sslsni"},
	{"PGTARGETSESSIONATTRS", "target_session_attrs"},
	{"PGTZ", "timezone"},
	{"PGUSER", "user"},
}

// Address is the settings that a URL spells out. Unlike pgx's reading of one,
// it depends on no file, and says which settings were left out.
type Address map[string]string

// ParseAddress reads a URL. Its errors quote none of it, since any part of a
// malformed one may be a password.
func ParseAddress(s string) (Address, error) {
	_, rest, _ := strings.Cut(s, "://")
	login, server, found := strings.Cut(rest, "@")
	if !found {
		login, server = "", rest
	}
	if strings.ContainsAny(login, "/?") || strings.Contains(server, "@") {
		return nil, errors.New("it has an '@' that does not end the login; " +
			"in a user name or a password write '@' as %40, '/' as %2F and '?' as %3F")
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return nil, errors.New("it holds a space, a line break or another control character; remove that, or write a space as %20")
	}
	server, query, _ := strings.Cut(server, "?")
	servers, database, _ := strings.Cut(server, "/")
	user, password, _ := strings.Cut(login, ":")
	var hosts, ports []string
	for server := range strings.SplitSeq(servers, ",") {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port, err = net.SplitHostPort(server + ":")
		}
		if err != nil || strings.Trim(port, "0123456789") != "" {
			return nil, errors.New("its host or port is malformed; the form is postgres://USER:PASSWORD@HOST:PORT/DATABASE")
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	pairs := []string{
		"user=" + user, "password=" + password, "dbname=" + database,
		"host=" + strings.Join(hosts, ","), "port=" + strings.Join(ports, ","),
	}
	if query != "" {
		pairs = append(pairs, strings.Split(strings.TrimSuffix(query, "&"), "&")...)
	}
	a := Address{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, errors.New("one of its parameters has no '='; in a password write '&' as %26")
		}
		value, err := url.PathUnescape(value)
		if err != nil {
			return nil, errors.New("it has a '%' that starts no escape; write '%' itself as %25")
		}
		if value != "" {
			a[key] = value
		}
	}
	if a["hostaddr"] != "" && (a["host"] == "" || strings.HasPrefix(a["host"], "/")) {
		a["host"] = a["hostaddr"]
	}
	return a, nil
}

// Variables names the variables of this process's environment that a
// connection relies on: those that are set and that the URL does not overrule.
func (a Address) Variables() (names []string) {
	for _, v := range variables {
		if value, set := os.LookupEnv(v[0]); set && cmp.Or(a[v[1]], value) == value {
			names = append(names, v[0])
		}
	}
	return names
}

func (a Address) setting(name string) string {
	i := slices.IndexFunc(variables[:], func(v [2]string) bool { return v[1] == name })
	return cmp.Or(a[name], os.Getenv(variables[i][0]))
}

// String returns the servers and the database, and nothing about the login.
func (a Address) String() string {
	hosts, ports := strings.Split(a.setting("host"), ","), strings.Split(a.setting("port"), ",")
	for i, host := range hosts {
		if !strings.HasPrefix(host, "/") {
			host = strings.ToLower(host)
		}
		hosts[i] = net.JoinHostPort(strings.ReplaceAll(host, "/", "%2F"), cmp.Or(ports[min(i, len(ports)-1)], "5432"))
	}
	// As in psql, a database that is not named is the one named like the user.
	s := "postgres://" + strings.Join(hosts, ",") + "/" + url.PathEscape(cmp.Or(a.setting("dbname"), a.setting("user")))
	if service := a.setting("service"); service != "" {
		s += " (service " + url.PathEscape(service) + ")"
	}
	return s
}
