package supervisor

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// withheld are the variables that a command never inherits: the operator's
// authority, and the credentials of an enclosing run.
var withheld = [...]string{
	"DEADBOLT_TOKEN", "DEADBOLT_DB", "DEADBOLT_EVENTS", "DEADBOLT_ACTION_GRANTS",
	"DEADBOLT_SOCK", "DEADBOLT_ADMISSION_TOKEN",
}

// environ returns the command's environment, without the run's own variables.
func (c Config) environ(account *user.User) []string {
	env := []string{}
	switch {
	case c.ClearEnv:
	case c.Env == nil:
		env = os.Environ()
	default:
		env = slices.Clone(c.Env)
	}
	env = without(env, append(protocol.Secrets(c.Store), withheld[:]...))
	if account != nil {
		env = protocol.SetEnv(env, "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	}
	if c.Dir != "" && slices.ContainsFunc(env, func(v string) bool { return protocol.NameOf(v) == "PWD" }) {
		dir, err := filepath.Abs(c.Dir)
		if err == nil { // else the command cannot start there either
			env = protocol.SetEnv(env, "PWD="+dir)
		}
	}
	return protocol.SetEnv(env, c.SetEnv...)
}

func without(env, names []string) []string {
	return slices.DeleteFunc(env, func(v string) bool { return slices.Contains(names, protocol.NameOf(v)) })
}

// lookUpUser returns the user to run as. An empty name gives nil, for this one.
func lookUpUser(name string) (*user.User, *syscall.Credential, error) {
	if name == "" {
		return nil, nil, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("there is no user %q: give a name or number from /etc/passwd", name)
	}
	if os.Geteuid() != 0 {
		return nil, nil, fmt.Errorf("only root can run a command as user %s", account.Username)
	}
	groups, err := account.GroupIds()
	if err != nil {
		return nil, nil, fmt.Errorf("list the groups of %s: %w", account.Username, err)
	}
	var ids []uint32
	for _, id := range append([]string{account.Uid, account.Gid}, groups...) {
		n, err := strconv.ParseUint(id, 10, 32)
		if err != nil {
			return nil, nil, fmt.Errorf("user %s: %w", account.Username, err)
		}
		ids = append(ids, uint32(n))
	}
	return account, &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

// namingThisProcess lists the variables by which a service manager gave this
// process its sockets or its watchdog. They are meant for the command, which
// ignores both unless the variables hold its own PID.
func namingThisProcess(env []string) []string {
	return slices.DeleteFunc([]string{"LISTEN_PID", "WATCHDOG_PID"}, func(name string) bool {
		return !slices.Contains(env, name+"="+strconv.Itoa(os.Getpid()))
	})
}
