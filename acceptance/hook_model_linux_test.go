//go:build interop

package acceptance_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// modelAddress is always free, because each model has a network to itself.
const modelAddress = "127.0.0.1:8377"

// modelCall is a tool call that the mock model makes.
type modelCall struct {
	Name  string
	Input map[string]any
}

type modelJSON = map[string]any

// withModel plays in a new network namespace. It brings loopback up, serves the
// model there, and runs a command. Arguments: the calls as JSON, a file that
// receives the latest request, and the command.
var withModel = harness.NewRole("with-model", func(args []string) int {
	model := mockModel{log: args[1]}
	err := errors.Join(json.Unmarshal([]byte(args[0]), &model.calls), raiseLoopback())
	if err != nil {
		fmt.Fprintln(os.Stderr, "mock model:", err)
		return 98
	}
	listener, err := net.Listen("tcp", modelAddress)
	if err != nil {
		fmt.Fprintln(os.Stderr, "mock model:", err)
		return 98
	}
	go func() { _ = http.Serve(listener, model) }()

	cmd := exec.Command(args[2], args[3:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		fmt.Fprintln(os.Stderr, "mock model:", err)
		return 98
	}
	return cmd.ProcessState.ExitCode()
})

// cutNetwork makes a program start in a network namespace of its own.
func cutNetwork(attr *syscall.SysProcAttr) {
	attr.Cloneflags |= unix.CLONE_NEWNET
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
}

// raiseLoopback also checks that the namespace is a new one, where loopback is
// down like everything else.
func raiseLoopback() error {
	devices, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, device := range devices {
		if device.Flags&net.FlagUp != 0 {
			return fmt.Errorf("not in a network of its own: %s is up", device.Name)
		}
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// mockModel speaks the three vendors' streaming APIs. It makes its calls one
// after another, whatever their results, and then says "done".
type mockModel struct {
	calls []modelCall
	log   string
}

func (m mockModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var resultMark string
	var events func(call *modelCall, id string) []modelJSON
	switch path := r.URL.Path; {
	case path == "/v1/messages":
		resultMark, events = `"type":"tool_result"`, anthropicEvents
	case path == "/v1/responses":
		resultMark, events = `"type":"function_call_output"`, openAIEvents
	case strings.HasSuffix(path, ":streamGenerateContent"):
		resultMark, events = `"functionResponse":`, googleEvents
	default:
		http.NotFound(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	step := strings.Count(string(body), resultMark)
	if step > 0 {
		_ = os.WriteFile(m.log, body, 0o644) // a test that needs it fails without it
	}
	var call *modelCall
	if step < len(m.calls) {
		call = &m.calls[step]
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events(call, "call_"+strconv.Itoa(step)) {
		if kind, ok := event["type"]; ok {
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", hookJSON(event))
	}
}

func anthropicEvents(call *modelCall, id string) []modelJSON {
	block, delta, stop := modelJSON{"type": "text", "text": ""}, modelJSON{"type": "text_delta", "text": "done"}, "end_turn"
	if call != nil {
		block = modelJSON{"type": "tool_use", "id": id, "name": call.Name, "input": modelJSON{}}
		delta, stop = modelJSON{"type": "input_json_delta", "partial_json": hookJSON(call.Input)}, "tool_use"
	}
	usage := modelJSON{"input_tokens": 1, "output_tokens": 1}
	return []modelJSON{
		{"type": "message_start", "message": modelJSON{
			"id": "msg_" + id, "type": "message", "role": "assistant", "model": "mock", "content": []any{}, "usage": usage,
		}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": modelJSON{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	}
}

func openAIEvents(call *modelCall, id string) []modelJSON {
	item := modelJSON{"type": "message", "role": "assistant", "content": []modelJSON{{"type": "output_text", "text": "done"}}}
	if call != nil {
		item = modelJSON{"type": "function_call", "call_id": id, "name": call.Name, "arguments": hookJSON(call.Input)}
		if namespace, name, ok := strings.Cut(call.Name, "/"); ok {
			item["namespace"], item["name"] = namespace, name
		}
	}
	return []modelJSON{
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": modelJSON{"id": "resp_" + id}},
	}
}

func googleEvents(call *modelCall, _ string) []modelJSON {
	part := modelJSON{"text": "done"}
	if call != nil {
		part = modelJSON{"functionCall": modelJSON{"name": call.Name, "args": call.Input}}
	}
	return []modelJSON{{"candidates": []modelJSON{{
		"content": modelJSON{"role": "model", "parts": []modelJSON{part}}, "finishReason": "STOP",
	}}}}
}
