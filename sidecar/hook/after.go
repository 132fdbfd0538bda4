package hook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// afterEvents returns what the host calls the moments after a tool has run.
func (h Host) afterEvents() []string {
	switch h {
	case Claude:
		return []string{"PostToolUse", "PostToolUseFailure"}
	case Codex:
		return []string{"PostToolUse"}
	case Gemini:
		return []string{"AfterTool"}
	}
	return []string{"postToolUse", "postToolUseFailure"}
}

// Finish reads an event that [Host.AfterHooks] asked for, and tells the gate how that
// call ended. There is no answer, and an error must not reach the host as status
// 2, which would take the tool's result from the model.
func (h Hook) Finish(ctx context.Context, event io.Reader) error {
	_, err := within(ctx, patience, func(ctx context.Context) (struct{}, error) {
		result, err := readResult(h.Host, event)
		if err != nil {
			return struct{}{}, err
		}
		gate, err := h.Connect(ctx)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, gate.Finished(ctx, "", result)
	})
	return err
}

// refOf returns what the events before and after one call have in common. Gemini
// CLI gives a call no id.
func refOf(id, session, tool string, input []byte) string {
	if admission.ValidToken(id) {
		return id
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%s", session, tool, input)))
}

var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func readResult(host Host, r io.Reader) (admission.Result, error) {
	var event struct {
		Name     string         `json:"hook_event_name"`
		Session  string         `json:"session_id"`
		ID       string         `json:"tool_use_id"`
		Tool     string         `json:"tool_name"`
		Input    jsontext.Value `json:"tool_input"`
		Response jsontext.Value `json:"tool_response"`
		Error    jsontext.Value `json:"error"`
		Message  jsontext.Value `json:"error_message"` // Cursor's
	}
	data, err := io.ReadAll(io.LimitReader(r, maxEvent))
	if err := cmp.Or(err, json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &event, lenient)); err != nil {
		return admission.Result{}, fmt.Errorf("read the event: %w", err)
	}
	result := admission.Result{Outcome: admission.Succeeded}
	switch {
	case strings.EqualFold(event.Name, "PostToolUseFailure"):
		result = failure(cmp.Or(scan.Text(event.Error), scan.Text(event.Message)))
	case !strings.EqualFold(event.Name, host.afterEvents()[0]):
		return result, errors.New("the event is not " + host.Title() + "'s " + host.afterEvents()[0])
	case host == Codex:
		result.Outcome = admission.Returned
	case host == Gemini:
		result = geminiResult(event.Tool, event.Response)
	}
	result.Ref = refOf(event.ID, event.Session, event.Tool, event.Input)
	return result, nil
}

// failure reads the error of a tool, which for a command begins with its status.
func failure(text string) admission.Result {
	result := admission.Result{Outcome: admission.Failed, Error: text}
	first, rest, _ := strings.Cut(text, "\n")
	status, stated := strings.CutPrefix(first, "Exit code ")
	if code, err := strconv.Atoi(status); stated && err == nil {
		result.ExitCode, result.Error = code, rest
	}
	return result
}

// geminiResult finds a command's status where the model does, in the last lines of its text.
func geminiResult(tool string, response jsontext.Value) admission.Result {
	var r struct {
		Content jsontext.Value `json:"llmContent"`
		Error   *struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	switch {
	case json.Unmarshal(response, &r, lenient) != nil:
		return admission.Result{Outcome: admission.Returned}
	case r.Error != nil:
		return admission.Result{Outcome: admission.Failed, Error: r.Error.Message}
	case tool != "run_shell_command":
		return admission.Result{Outcome: admission.Succeeded}
	}
	const mark = "\nExit Code: "
	text := scan.Text(r.Content)
	if at := strings.LastIndex(text, mark); at >= 0 {
		status, _, _ := strings.Cut(text[at+len(mark):], "\n")
		if code, _ := strconv.Atoi(status); code != 0 {
			_, output, _ := strings.Cut(text[:at], "Output: ")
			return admission.Result{Outcome: admission.Failed, ExitCode: code, Error: output}
		}
	}
	if strings.Contains(text, "\nSignal: ") || !strings.Contains(text, "Output: ") { // it was stopped, or went to the background
		return admission.Result{Outcome: admission.Returned}
	}
	return admission.Result{Outcome: admission.Succeeded}
}
