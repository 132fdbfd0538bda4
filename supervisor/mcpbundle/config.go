package mcpbundle

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/jsonfile"
)

const (
	maxConfigFile = 65536
	maxListLength = 256
	maxArgument   = 16384
)

// Config is the operator's file: one server, and the limits of its run.
type Config struct {
	Version      int      `json:"version"`
	Agent        string   `json:"agent"`
	Database     string   `json:"database"`
	Events       string   `json:"events"`
	Command      string   `json:"command"`
	Args         []string `json:"args"`
	Tools        []string `json:"tools"`
	Destinations []string `json:"destinations"`
	OfflineTools []string `json:"offline_tools"`
	Irreversible []string `json:"irreversible_tools"`
	SpendCap     float64  `json:"spend_cap_usd"`
	Deadline     int64    `json:"hard_deadline_at"`
	RenewalMode  string   `json:"renewal_mode"`

	policy admission.Policy
}

// ReadConfig reads and checks a config. It touches no state.
func ReadConfig(path string) (*Config, error) {
	var c Config
	if err := c.read(path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &c, nil
}

func (c *Config) read(path string) error {
	if !filepath.IsAbs(path) {
		return errors.New("give the config's absolute path")
	}
	var members map[string]jsontext.Value
	err := jsonfile.Read(path, maxConfigFile, &members, c)
	version := members["version"]
	if version.Kind() == '0' && string(version) != "2" {
		return fmt.Errorf("version is %.20s, and must be 2", version) // which explains any other error
	}
	if err != nil {
		return err
	}
	for _, key := range []string{
		"version", "agent", "database", "events", "command", "args", "tools", "destinations",
		"irreversible_tools", "spend_cap_usd", "hard_deadline_at", "renewal_mode",
	} {
		if members[key] == nil || members[key].Kind() == 'n' {
			return fmt.Errorf("%s is missing or null; only offline_tools may be left out", key)
		}
	}
	var args []*string
	if json.Unmarshal(members["args"], &args) == nil && slices.Contains(args, nil) {
		return errors.New("args holds a null; every argument must be a string")
	}
	return cmp.Or(c.checkRun(), c.checkPolicy(), c.checkCommand(), c.checkStore(path))
}

func (c *Config) checkRun() error {
	switch {
	case !admission.ValidToken(c.Agent):
		return errors.New("agent must be 1 to 128 of A-Z a-z 0-9 _ . : / -")
	case c.RenewalMode != "activity" && c.RenewalMode != "supervisor":
		return errors.New(`renewal_mode must be "activity" or "supervisor"`)
	case c.Deadline <= time.Now().Unix():
		return fmt.Errorf("hard_deadline_at has passed (it is now %d); give a later one, and a new agent", time.Now().Unix())
	case c.Deadline > time.Now().Unix()*100:
		return errors.New("hard_deadline_at is thousands of years away; give seconds, not milliseconds")
	}
	return nil
}

func (c *Config) checkPolicy() error {
	spendCap, err := admission.ParseMoney(strconv.FormatFloat(c.SpendCap, 'g', -1, 64))
	if err != nil {
		return fmt.Errorf("spend_cap_usd: %w", err)
	}
	if len(c.Tools) == 0 {
		return errors.New("tools must name at least one tool")
	}
	if max(len(c.Args), len(c.Tools), len(c.Destinations), len(c.OfflineTools), len(c.Irreversible)) > maxListLength {
		return fmt.Errorf("a list has over %d entries", maxListLength)
	}
	c.policy = admission.Policy{
		Tools: c.Tools, Dest: c.Destinations, Irreversible: c.Irreversible, SpendCap: &spendCap,
		OfflineTools: append([]string{}, c.OfflineTools...), // set even if left out, to clear an earlier launch's
	}
	return c.policy.Validate()
}

func (c *Config) checkCommand() error {
	if !filepath.IsAbs(c.Command) {
		return fmt.Errorf("command %q must be an absolute path", c.Command)
	}
	info, err := os.Stat(c.Command)
	if err != nil || !info.Mode().IsRegular() || unix.Access(c.Command, unix.X_OK) != nil {
		return fmt.Errorf("command %q is not an executable file; its arguments belong in args", c.Command)
	}
	for i, arg := range c.Args {
		if len([]rune(arg)) > maxArgument || strings.ContainsRune(arg, 0) {
			return fmt.Errorf("args/%d is over %d characters, or holds a NUL", i, maxArgument)
		}
	}
	return nil
}

// checkStore leaves the rest, such as ownership and aliases, to the gate.
func (c *Config) checkStore(configPath string) error {
	config, _ := os.Stat(configPath)
	for _, file := range []struct{ key, path string }{{"database", c.Database}, {"events", c.Events}} {
		if !filepath.IsAbs(file.path) {
			return fmt.Errorf("%s %q must be an absolute path", file.key, file.path)
		}
		folder, err := os.Stat(filepath.Dir(file.path))
		if err != nil || !folder.IsDir() {
			return fmt.Errorf("%s is in %q, which is not a folder; make it first", file.key, filepath.Dir(file.path))
		}
		info, err := os.Stat(file.path)
		if err == nil && os.SameFile(info, config) {
			return fmt.Errorf("%s names the config file itself", file.key)
		}
	}
	if filepath.Clean(c.Database) == filepath.Clean(c.Events) {
		return errors.New("database and events must be different files")
	}
	return nil
}
