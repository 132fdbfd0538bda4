//go:build interop

package acceptance_test

import (
	"cmp"
	"testing"

	"github.com/go-json-experiment/json"
)

// offeredTool is a tool in a request to the model, or a group of tools.
type offeredTool struct {
	Name      string        `json:"name"`
	Members   []offeredTool `json:"tools"`
	Functions []offeredTool `json:"functionDeclarations"`
}

func (o offeredTool) names() (names []string) {
	for _, member := range append(o.Members, o.Functions...) {
		names = append(names, member.names()...)
	}
	if names == nil && o.Name != "" {
		return []string{o.Name}
	}
	return names
}

func TestInteropHookEveryOfferedToolCanBeLimited(t *testing.T) {
	t.Parallel()
	forEachAgent(t, func(t *testing.T, w agentWorld) {
		w.start(w.shellCalls("true"), nil).Wait().Exits(0)
		var request offeredTool
		if err := json.Unmarshal([]byte(w.Read("model-saw")), &request); err != nil || len(request.names()) < 3 {
			t.Fatalf("the model was offered %q: %v", request.names(), err)
		}
		t.Log(request.names())
		stub := w.Script("stub", "")
		for _, name := range request.names() {
			seenByHook := cmp.Or(map[string]string{w.call: w.shell, "write_stdin": w.shell}[name], name)
			w.OK("run", "--hooks", w.host, "--irreversible", seenByHook, "--", stub)
		}
	})
}
