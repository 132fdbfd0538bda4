// Package model is a mock of the vendors' model APIs, which reports usage.
package model

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
)

// API is one of the four that the mock speaks.
type API string

// The APIs.
const (
	Anthropic API = "anthropic"
	Responses API = "responses"
	Chat      API = "chat"
	Gemini    API = "gemini"
)

// Usage is what each reply reports. Input excludes the cached tokens.
type Usage struct{ Input, Output, CacheRead int }

// A Request is one that the mock has billed.
type Request struct {
	API    API
	Model  string
	Path   string
	Header http.Header
	Body   string
	// Step counts the results of tools in the conversation.
	Step int
}

// A Call is the model's call of a tool.
type Call struct {
	Name  string
	Input map[string]any
	// Namespace is that of a tool of the Responses API, if it has one.
	Namespace string
}

// Mock answers under any path prefix, streamed or plain as it is asked.
type Mock struct {
	Usage Usage
	// Next, if set, returns the call to reply with, or nil for the text "done".
	Next func(Request) *Call
	// Midway, if set, is called in each stream once its first event has been sent.
	Midway func(*http.Request)

	mu       sync.Mutex
	requests []Request
}

// Requests returns the billed requests so far.
func (m *Mock) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

var (
	resultMarks = map[API]string{
		Anthropic: `"type":"tool_result"`, Responses: `"type":"function_call_output"`, Chat: `"role":"tool"`, Gemini: `"functionResponse":`,
	}
	geminiPath = regexp.MustCompile(`(?:/models/([^/:]+)|/v1internal):(streamG|g)enerateContent$`)
)

func (m *Mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var asked struct {
		Model   string `json:"model"`
		Stream  bool   `json:"stream"`
		Options struct {
			Usage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	_ = json.Unmarshal(body, &asked) // a body that is compressed gets a plain reply
	req := Request{Model: asked.Model, Path: r.URL.Path, Header: r.Header, Body: string(body)}
	gemini := geminiPath.FindStringSubmatch(req.Path)
	switch {
	case r.Method == http.MethodPost && strings.HasSuffix(req.Path, "/messages"):
		req.API = Anthropic
	case r.Method == http.MethodPost && strings.HasSuffix(req.Path, "/responses"):
		req.API = Responses
	case strings.HasSuffix(req.Path, "/chat/completions"):
		req.API = Chat
	case gemini != nil:
		req.API, req.Model, asked.Stream = Gemini, cmp.Or(gemini[1], req.Model), gemini[2] == "streamG"
	default:
		http.NotFound(w, r)
		return
	}
	req.Step = strings.Count(req.Body, resultMarks[req.API])
	m.mu.Lock()
	m.requests = append(m.requests, req)
	a := answer{Usage: m.Usage, model: req.Model, id: "call_" + strconv.Itoa(len(m.requests))}
	m.mu.Unlock()
	if m.Next != nil {
		a.call = m.Next(req)
	}

	var whole object
	var events []object
	switch req.API {
	case Anthropic:
		whole, events = a.anthropic()
	case Responses:
		whole, events = a.responses()
	case Chat:
		whole, events = a.chat(asked.Options.Usage)
	case Gemini:
		whole, events = a.gemini(gemini[1] == "")
	}
	if !asked.Stream {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, encode(whole))
		return
	}
	m.stream(w, r, events)
	if req.API == Chat {
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

func (m *Mock) stream(w http.ResponseWriter, r *http.Request, events []object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for i, event := range events {
		if event["type"] != nil {
			fmt.Fprintf(w, "event: %s\n", event["type"])
		}
		fmt.Fprintf(w, "data: %s\n\n", encode(event))
		_ = http.NewResponseController(w).Flush() // the client may have gone
		if i == 0 && m.Midway != nil {
			m.Midway(r)
		}
	}
}

func encode(v any) string {
	data, _ := json.Marshal(v, json.Deterministic(true)) // maps of plain values
	return string(data)
}
