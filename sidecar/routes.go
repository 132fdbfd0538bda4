package sidecar

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// The headers that select a role and carry its secret.
const (
	operatorHeader   = "X-Deadbolt-Token"
	admissionHeader  = "X-Deadbolt-Admission"
	supervisorHeader = "X-Deadbolt-Supervisor"
)

// role is what a request claims to be. Roles combine as a set.
type role uint8

const (
	roleOperator role = 1 << iota
	roleAdmission
	roleSupervisor
	roleInsider // a process inside a run, on a private socket, with no header

	rolesOfWork = roleOperator | roleAdmission | roleInsider
)

type route struct {
	roles role     // who may call it
	query []string // the parameters that it takes
	serve func(*Server, context.Context, *request) reply
}

// lookup is the route table. An unknown route is one that nobody may call.
func lookup(method, path string) route {
	switch method + " " + path {
	case "POST /admit", "POST /admit-mcp":
		return route{rolesOfWork, []string{"await", "dest", "hold_ms", "wait_ms"}, (*Server).serveAdmit}
	case "POST /admit-action", "POST /admit-mcp-action":
		return route{rolesOfWork, []string{"await", "dest", "hold_ms", "wait_ms", "cost_usd"}, (*Server).serveAdmit}
	case "POST /watch":
		return route{rolesOfWork, nil, (*Server).serveWatch}
	case "POST /unanswered":
		return route{rolesOfWork, nil, (*Server).serveUnanswered}
	case "POST /withheld":
		return route{rolesOfWork, nil, (*Server).serveWithheld}
	case "POST /finished":
		return route{rolesOfWork, nil, (*Server).serveFinished}
	case "POST /uncallable":
		return route{rolesOfWork, nil, (*Server).serveUncallable}
	case "POST /renew":
		return route{roleSupervisor, nil, (*Server).serveRenew}
	case "POST /ensure":
		return route{roleOperator, nil, (*Server).serveEnsure}
	case "POST /issue", "POST /issue-supervised":
		return route{roleOperator, nil, (*Server).serveIssue}
	case "POST /register_child":
		return route{roleOperator, nil, (*Server).serveRegisterChild}
	case "POST /policy":
		return route{roleOperator, nil, (*Server).servePolicy}
	case "POST /spend":
		return route{roleOperator, nil, (*Server).serveSpend}
	case "GET /status":
		return route{roleOperator, []string{"agent"}, (*Server).serveStatus}
	}
	return route{}
}

// request is a message that has passed the entry check.
type request struct {
	*message
	conn  *connection
	query url.Values
	role  role
	// secret is an admission or supervisor credential that has yet to be
	// checked: only the body says which run it must be good for.
	secret string
}

// answer is the one entry check.
func (s *Server) answer(ctx context.Context, c *connection, m *message) reply {
	role, secret := s.identify(c, m.header)
	route := lookup(m.method, m.path)
	if s.Scope != nil && route.roles != 0 && m.path == "/spend" {
		route.roles = rolesOfWork // elsewhere a run's credential may only ask, as in DeadBolt 2.0
	}
	if s.Scope != nil && route.roles != rolesOfWork {
		route.roles = 0
	}
	switch {
	case role == 0:
		return failure(http.StatusUnauthorized, admission.CodeUnauthorized, "send exactly one role header, with a valid secret")
	case role&route.roles != 0:
	case role == roleOperator:
		return failure(http.StatusNotFound, admission.CodeNotFound, "the operator has no such route")
	default:
		return failure(http.StatusForbidden, CodeForbidden, "this role may not call that route")
	}

	query, err := url.ParseQuery(m.rawQuery)
	if err != nil {
		return malformed("the query is malformed: " + err.Error())
	}
	// A misspelt cost must not pass as no cost.
	for name, values := range query {
		if len(values) > 1 || !slices.Contains(route.query, name) {
			return malformed("the query parameter " + name + " is unknown or repeated")
		}
	}
	return route.serve(s, ctx, &request{message: m, conn: c, query: query, role: role, secret: secret})
}

// identify returns the one role that a request has, or 0.
func (s *Server) identify(c *connection, header textproto.MIMEHeader) (role, string) {
	if s.Scope != nil && s.Scope.Caller != nil && !c.identified {
		c.identified = true
		if run, ok := s.Scope.Caller(c.Conn); ok {
			c.inside = run
		}
	}
	operator, admit, supervise := header[operatorHeader], header[admissionHeader], header[supervisorHeader]
	switch count := len(operator) + len(admit) + len(supervise); {
	case count == 0 && c.inside != "":
		return roleInsider, ""
	case count != 1:
		return 0, ""
	case admit != nil:
		return roleAdmission, admit[0]
	case supervise != nil:
		return roleSupervisor, supervise[0]
	case s.OperatorToken != "" && sameSecret(operator[0], s.OperatorToken):
		return roleOperator, ""
	}
	return 0, ""
}

// sameSecret compares hashes, so that its timing does not tell a length either.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// subject returns the run that a call is about: the one that it names, or else
// the one that its caller is inside. It refuses a caller who cannot speak for
// that run. Whether a well-formed secret is the run's is left to the gate.
func (s *Server) subject(ctx context.Context, r *request, named optional[string]) (string, error) {
	run, inside := named.value, r.conn.inside
	if run == "" && inside != "" {
		run = inside
	} else if !named.set {
		return "", require("agent_id", named)
	}
	// Clients of DeadBolt 2.0 expect this 401 before any complaint about a name.
	if r.role == roleAdmission && !admission.RoleAdmission.Fits(r.secret) {
		return "", errNotYours
	}
	if inside == "" || run == inside {
		return run, nil
	}
	if r.role != roleAdmission {
		return "", errNotYours
	}
	line, err := s.Gate.Supervision().Lineage(ctx, run)
	if codeOf(err) == admission.CodeUnavailable {
		return "", err
	}
	if !slices.Contains(line, inside) {
		return "", errNotYours
	}
	return run, nil
}

// authenticate checks the call's admission credential, if it has one.
func (s *Server) authenticate(ctx context.Context, r *request, run string) error {
	if r.role != roleAdmission {
		return nil
	}
	return s.Gate.As(r.secret).Authenticate(ctx, admission.RoleAdmission, run)
}

var errNotYours = &admission.Error{Code: admission.CodeUnauthorized, Message: "the caller may not speak for this run"}
