package agents

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
)

// maxCodexLine is the longest line that is read from Codex's app server.
const maxCodexLine = 16 << 20

// codexQuestions opens a session of Codex's app server and asks for its hooks.
const codexQuestions = `{"id":1,"method":"initialize","params":{"clientInfo":{"name":"deadbolt","version":"1"}}}
{"method":"initialized"}
{"id":2,"method":"hooks/list","params":{}}
`

// codexHook is one hook as Codex lists it.
type codexHook struct {
	Key     string `json:"key"`
	Source  string `json:"source"`
	Command string `json:"command"`
	Hash    string `json:"currentHash"`
	Enabled bool   `json:"enabled"`
	Trust   string `json:"trustStatus"`
}

type codexError struct {
	Message string `json:"message"`
}

// confirmCodex sets in.added to flags under which Codex itself says that it
// will run the hook. Its keys and hashes are undocumented, so if it has others
// than we expect, those are tried once.
func (in *installer) confirmCodex(ours codexHook) error {
	for range 2 {
		in.added = in.codexFlags(ours)
		hooks, err := in.askCodex()
		if _, failed := errors.AsType[*StartError](err); failed {
			return err
		} else if err != nil {
			return in.off("a failed check of its hooks (codex app-server: %v)", err)
		}
		at := slices.IndexFunc(hooks, func(h codexHook) bool { return h.Source == "sessionFlags" && h.Command == ours.Command })
		if at < 0 {
			return in.off("a setting or requirement that drops the hook from Codex's own list")
		}
		ours = hooks[at]
		if ours.Enabled && ours.Trust == "trusted" {
			return nil
		}
	}
	return in.off("a hook that Codex lists as %.40q, enabled=%v,", ours.Trust, ours.Enabled)
}

func (in *installer) askCodex() (hooks []codexHook, err error) {
	if in.Ask == nil {
		return nil, errors.New("the launch has no way to start it")
	}
	// --listen is the default, but keeps any other command from taking this for a prompt.
	command := slices.Concat(in.before, in.added, []string{"app-server", "--listen", "stdio://"})
	err = in.Ask(command, codexQuestions, func(output io.Reader) (err error) {
		hooks, err = readCodexHooks(output)
		return err
	})
	return hooks, err
}

func readCodexHooks(output io.Reader) ([]codexHook, error) {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, maxCodexLine)
	for lines.Scan() {
		var reply struct {
			ID     int         `json:"id"`
			Method string      `json:"method"`
			Error  *codexError `json:"error"`
			Result struct {
				Folders []struct {
					Hooks  []codexHook  `json:"hooks"`
					Errors []codexError `json:"errors"`
				} `json:"data"`
			} `json:"result"`
		}
		switch {
		case json.Unmarshal(lines.Bytes(), &reply) != nil || reply.Method != "": // a wrapper may print
		case reply.Error != nil:
			return nil, fmt.Errorf("%.300s", reply.Error.Message)
		case reply.ID == 2 && len(reply.Result.Folders) == 1:
			folder := reply.Result.Folders[0]
			if len(folder.Hooks) == 0 && len(folder.Errors) > 0 {
				return nil, fmt.Errorf("%.300s", folder.Errors[0].Message)
			}
			return folder.Hooks, nil
		case reply.ID == 2:
			return nil, errors.New("its list has an unknown form")
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return nil, errors.New("it ended without an answer")
}
