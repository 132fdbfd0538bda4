package mcpproxy

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// lenient reads what a server wrote as its client would.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// finish records how a call ended, given the server's answer.
func (p *proxy) finish(call forwarded, line []byte) {
	result := resultOf(line)
	if call.Task && result.Outcome == admission.Succeeded { // only the task's start has
		result.Outcome = admission.Returned
	}
	result.Ref = call.recordedAs
	p.record("a call's result", func(ctx context.Context) error { return p.gate.Finished(ctx, p.Run.ID, result) })
}

func resultOf(line []byte) admission.Result {
	var answer struct {
		Error *struct {
			Message string `json:"message"`
		} `json:"error"`
		Result struct {
			Type    string `json:"resultType"`
			IsError bool   `json:"isError"`
			Content []struct {
				Text string `json:"text"`
			} `json:"content"`
		} `json:"result"`
	}
	switch err := json.Unmarshal(line, &answer, lenient); {
	case err != nil, answer.Result.Type != "" && answer.Result.Type != "complete":
		return admission.Result{Outcome: admission.Returned}
	case answer.Error != nil:
		return admission.Result{Outcome: admission.Failed, Error: answer.Error.Message}
	case answer.Result.IsError && len(answer.Result.Content) > 0:
		return admission.Result{Outcome: admission.Failed, Error: answer.Result.Content[0].Text}
	case answer.Result.IsError:
		return admission.Result{Outcome: admission.Failed}
	}
	return admission.Result{Outcome: admission.Succeeded}
}
