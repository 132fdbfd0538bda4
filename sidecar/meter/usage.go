package meter

import (
	"cmp"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// lenient reads what clients and servers read, such as a string that was cut inside a character.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// A count is a number of tokens. It keeps its value when a later event gives
// null, or anything else that is no count.
type count struct {
	n     int64
	given bool
}

func (c *count) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseFloat(string(text), 64)
	if err == nil && n >= 0 {
		*c = count{int64(min(n, 1e12)), true}
	}
	return nil
}

// usageFields has the members of Anthropic's usage and of OpenAI's two, which never conflict.
type usageFields struct {
	Input  count `json:"input_tokens"`
	Output count `json:"output_tokens"`

	// Anthropic's, which Input excludes.
	CacheRead  count `json:"cache_read_input_tokens"`
	CacheWrite count `json:"cache_creation_input_tokens"`
	Creation   struct {
		Short count `json:"ephemeral_5m_input_tokens"`
		Long  count `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
	Tools struct {
		Searches count `json:"web_search_requests"`
	} `json:"server_tool_use"`
	Speed      string        `json:"speed"`
	Region     string        `json:"inference_geo"`
	Iterations []usageFields `json:"iterations"`
	Type       string        `json:"type"`  // of an iteration
	Model      string        `json:"model"` // likewise

	// OpenAI's, whose details the totals include.
	Prompt        count        `json:"prompt_tokens"`
	Completion    count        `json:"completion_tokens"`
	InputDetails  cacheDetails `json:"input_tokens_details"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
}

type cacheDetails struct {
	Read  count `json:"cached_tokens"`
	Write count `json:"cache_write_tokens"`
}

type geminiFields struct {
	Prompt     count  `json:"promptTokenCount"` // includes Cached
	Cached     count  `json:"cachedContentTokenCount"`
	ToolPrompt count  `json:"toolUsePromptTokenCount"`
	Candidates count  `json:"candidatesTokenCount"`
	Thoughts   count  `json:"thoughtsTokenCount"`
	Tier       string `json:"serviceTier"`
}

// A message is a plain reply or one event, in any of the APIs.
type message struct {
	Type     string       `json:"type"`
	Message  *message     `json:"message"`  // in Anthropic's first event
	Response *message     `json:"response"` // in the events of Responses and Code Assist
	Model    string       `json:"model"`
	Tier     string       `json:"service_tier"`
	Usage    *usageFields `json:"usage"`
	Output   []struct {
		Type string `json:"type"`
	} `json:"output"`
	Choices []struct{} `json:"choices"`

	Version    string        `json:"modelVersion"`
	Metadata   *geminiFields `json:"usageMetadata"`
	Candidates []struct {
		Finish    string `json:"finishReason"`
		Grounding struct {
			Queries []string `json:"webSearchQueries"`
		} `json:"groundingMetadata"`
	} `json:"candidates"`
}

// A reading is what a reply has said of its usage so far.
type reading struct {
	counts
	// extra is the work that the totals leave out.
	extra []counts
	// reported says that there are counts, and final that they are those of the whole reply.
	reported, final bool
	// provisional says that more must follow, so that the stream's end does not make them final.
	provisional bool
}

// read takes in one message. It reports whether that holds nothing but usage.
func (r *reading) read(data []byte) (onlyUsage bool) {
	var m message
	if json.Unmarshal(data, &m, lenient) != nil {
		return false
	}
	kind := m.Type
	m = *cmp.Or(m.Message, m.Response, &m)
	r.model, r.tier = cmp.Or(m.Model, m.Version, r.model), cmp.Or(m.Tier, r.tier)

	var searches int64
	finished := false
	for _, item := range m.Output {
		if item.Type == "web_search_call" {
			searches++
		}
	}
	for _, c := range m.Candidates {
		searches += int64(len(c.Grounding.Queries))
		finished = finished || c.Finish != ""
	}
	r.searches = max(r.searches, searches)

	switch {
	case m.Metadata != nil && m.Metadata.Prompt.n > 0:
		u := m.Metadata
		r.cacheRead = min(u.Cached.n, u.Prompt.n)
		r.input, r.output = u.Prompt.n-r.cacheRead+u.ToolPrompt.n, u.Candidates.n+u.Thoughts.n
		r.tier, r.reported, r.final = cmp.Or(u.Tier, r.tier), true, r.final || finished
	case m.Usage != nil:
		r.update(m.Usage)
		r.addIterations(m.Usage.Iterations)
		// Some servers fill the usage with zeros when they have none.
		r.reported = r.prompt()+r.output > 0
		r.provisional = kind == "message_start" || kind == "message_delta" && !m.Usage.Output.given
		r.final = r.reported && !r.provisional && len(m.Choices) == 0
		return len(m.Choices) == 0
	}
	return false
}

// update overwrites what u gives. Anthropic's events are cumulative and leave out
// some fields, for which a gateway may put zeros.
func (c *counts) update(u *usageFields) {
	set := func(field *int64, value count) {
		if value.n > 0 {
			*field = value.n
		}
	}
	set(&c.output, cmp.Or(u.Output, u.Completion))
	set(&c.searches, u.Tools.Searches)
	set(&c.input, cmp.Or(u.Input, u.Prompt))
	set(&c.cacheRead, u.CacheRead)
	written := max(c.cacheWrite+c.cacheWrite1h, u.CacheWrite.n, u.Creation.Short.n+u.Creation.Long.n)
	set(&c.cacheWrite1h, u.Creation.Long)
	c.cacheWrite = written - c.cacheWrite1h
	details := cmp.Or(u.InputDetails, u.PromptDetails)
	if details != (cacheDetails{}) {
		c.cacheRead, c.cacheWrite = details.Read.n, details.Write.n
		c.input = max(0, c.input-c.cacheRead-c.cacheWrite)
	}
	c.tier, c.inUS = cmp.Or(u.Speed, c.tier), c.inUS || u.Region == "us"
}

func (r *reading) addIterations(iterations []usageFields) {
	if len(iterations) > 0 {
		r.extra = nil
	}
	for _, u := range iterations {
		part := counts{model: u.Model, inUS: r.inUS}
		switch u.Type {
		case "fallback_message":
			r.model = cmp.Or(u.Model, r.model)
		case "compaction":
			part.model, part.tier = r.model, r.tier
			fallthrough
		case "advisor_message":
			part.update(&u)
			r.extra = append(r.extra, part)
		}
	}
}
