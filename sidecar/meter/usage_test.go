package meter

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

// claudeReply has the usage for which Claude Code 2.1.358 gave the figures below as total_cost_usd.
func claudeReply(model, read, more string) string {
	return `{"type":"message","model":"` + model + `","usage":{"input_tokens":1000,"output_tokens":2000,"cache_read_input_tokens":` + read +
		`,"cache_creation_input_tokens":30000,"cache_creation":{"ephemeral_5m_input_tokens":10000,"ephemeral_1h_input_tokens":20000}` +
		more + `}}`
}

// streamed gives a plain reply of Anthropic's as events, whose last usage lacks the details.
func streamed(reply string) string {
	return events(`{"type":"message_start","message":`+strings.Replace(reply, `"output_tokens":2000`, `"output_tokens":1`, 1)+`}`,
		`{"type":"content_block_delta","delta":{"text":"the \"usage\" is"}}`,
		`{"type":"message_delta","usage":{"input_tokens":null,"cache_creation_input_tokens":30000,"output_tokens":1500}}`,
		`{"type":"message_delta","usage":{"input_tokens":0,"output_tokens":2000}}`, `{"type":"message_stop"}`)
}

var claudeCosts = map[string]string{
	claudeReply("claude-opus-5-6", "50000", ""): "0.264",
	claudeReply("claude-opus-5-6", "50000", `,"server_tool_use":{"web_search_requests":3,"web_fetch_requests":2}`): "0.294",
	claudeReply("claude-opus-5-6", "50000", `,"speed":"fast"`):                                                     "0.528",
	claudeReply("claude-opus-5-6", "50000", `,"inference_geo":"us"`):                                               "0.2904",
	claudeReply("claude-opus-5-6", "50000", `,"service_tier":"priority"`):                                          "0.264",
	claudeReply("claude-opus-5-6", "300000", ""):                                                                   "0.314",
	claudeReply("claude-sonnet-5-6", "50000", ""):                                                                  "0.132",
	claudeReply("claude-fable-5-2", "50000", ""):                                                                   "0.518",
	claudeReply("claude-haiku-5-5", "50000", ""):                                                                   "0.00685",
	claudeReply("claude-haiku-5-5", "300000", ""):                                                                  "0.04675",
}

const (
	astraUsage = `"usage":{"input_tokens":10000,"input_tokens_details":{"cached_tokens":6000,"cache_write_tokens":3000},` +
		`"output_tokens":1000,"output_tokens_details":{"reasoning_tokens":900}}`
	chatUsage   = `"usage":{"prompt_tokens":10000,"prompt_tokens_details":{"cached_tokens":6000},"completion_tokens":1000}`
	geminiChunk = `{"modelVersion":"gemini-3.1-pro-preview-customtools","usageMetadata":{"promptTokenCount":10000,"candidatesTokenCount":5}}`
	geminiLast  = `{"modelVersion":"gemini-3.1-pro-preview-customtools","candidates":[{"finishReason":"STOP"}],` +
		`"usageMetadata":{"promptTokenCount":10000,"cachedContentTokenCount":6000,"toolUsePromptTokenCount":1000,` +
		`"candidatesTokenCount":100,"thoughtsTokenCount":900}}`
)

// otherCosts were worked out from the vendors' list prices.
var otherCosts = map[string]string{
	claudeReply("claude-opus-5-6-20261201", "50000", `,"iterations":[{"type":"message","input_tokens":1000},`+
		`{"type":"compaction","input_tokens":1000,"output_tokens":100},`+
		`{"type":"advisor_message","model":"claude-fable-5-2","input_tokens":1000,"output_tokens":100}]`): "0.282",
	claudeReply("claude-new", "50000", ""): "1.7025",

	`{"model":"gpt-6.3-astra",` + astraUsage + `}`:                                       "0.0804",
	`{"model":"gpt-6.3-astra","service_tier":"flex",` + astraUsage + `}`:                 "0.0402",
	`{"model":"gpt-6.3-astra","service_tier":"priority",` + astraUsage + `}`:             "0.1608",
	`{"model":"gpt-6.3-astra","service_tier":"ultrafast",` + astraUsage + `}`:            "0.4824",
	`{"model":"gpt-6.3-astra","output":[{"type":"web_search_call"}],` + astraUsage + `}`: "0.0904",
	`{"model":"gpt-6.3-astra","usage":{"input_tokens":300000,"output_tokens":1000}}`:     "4.86",
	events(`{"type":"response.created","response":{"service_tier":"auto","usage":null}}`,
		`{"type":"response.incomplete","response":{"model":"gpt-6.3-astra",`+astraUsage+`}}`): "0.0804",

	"\n\n" + `{"model":"openai/gpt-4o-2024-08-06","choices":[{}],` + chatUsage + `}`:                      "0.0275",
	events(`{"choices":[{}],"usage":null}`, `{"model":"gpt-4o","choices":[],`+chatUsage+`}`, "[DONE]"):    "0.0275",
	": hello\r\n\r\ndata:{\"model\":\"gpt-4o\",\r\ndata: " + chatUsage + "}\r\n\r\n":                      "0.0275",
	`{"model":"text-embedding-3-small","data":[{"embedding":[0.1]}],"usage":{"prompt_tokens":1}}`:         "0.000001",
	`{"modelVersion":"gemini-3.1-pro-preview","usageMetadata":{"promptTokenCount":300000}}`:               "1.2",
	strings.Replace(geminiLast, `"STOP"`, `"STOP","groundingMetadata":{"webSearchQueries":["a","b"]}`, 1): "0.0512",

	geminiLast:                                   "0.0232",
	events(geminiChunk, geminiLast):              "0.0232",
	"[" + geminiChunk + ",\n" + geminiLast + "]": "0.0232",
	events(`{"response":` + geminiLast + `}`):    "0.0232",
}

func readThrough(source io.Reader, hide bool) (t *tap, passed []byte) {
	t = &tap{ReadCloser: io.NopCloser(source), hide: hide, onFinal: func() {}, onData: func() {}}
	passed, _ = io.ReadAll(t)
	return t, passed
}

func (t *tap) priced() admission.Usage {
	return Prices{}.usage("", append([]counts{t.counts}, t.extra...)...)
}

func wantCost(t *testing.T, reply, want string) {
	t.Helper()
	got, _ := readThrough(strings.NewReader(reply), false)
	if used := got.priced(); !got.final || used.Cost.String() != want {
		t.Errorf("%s\ncosts $%v (final: %v), want $%s: %+v", reply, used.Cost, got.final, want, used)
	}
}

func TestCostsEqualClaudeCodes(t *testing.T) {
	for reply, want := range claudeCosts {
		wantCost(t, reply, want)
		wantCost(t, streamed(reply), want)
	}
}

func TestCostsInEachAPI(t *testing.T) {
	for reply, want := range otherCosts {
		wantCost(t, reply, want)
	}
}

func TestRepliesWithNoFinalUsage(t *testing.T) {
	start, _, _ := strings.Cut(streamed(claudeReply("claude-opus-5-6", "1", "")), `data: {"type":"message_delta"`)
	for _, reply := range []string{
		"", "<html>", `{"usage":null}`, `{"usage":{}}`, `{"usage":{"input_tokens":0,"output_tokens":0}}`, `{"usage":{"input_tokens":-5}}`,
		`{"usage":"free"}`, `{"usageMetadata":{}}`, events(`{"choices":[{}]}`, "[DONE]"), start, start + events(`{"type":"error"}`),
	} {
		if got, _ := readThrough(strings.NewReader(reply), false); got.final {
			t.Errorf("%q is taken to cost $%v", reply, got.priced().Cost)
		}
	}
	cut := io.MultiReader(strings.NewReader(events(geminiChunk)), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, _ := readThrough(cut, false); got.final {
		t.Error("the counts of a cut stream are taken for final")
	}
}

func TestPricesAreChecked(t *testing.T) {
	var list Prices
	err := json.Unmarshal(listFile, &list, json.RejectUnknownMembers(true))
	if err != nil || list.Validate() != nil || list.Date == "" {
		t.Fatalf("the list of %q: %v, %v", list.Date, err, list.Validate())
	}
	for file, want := range map[string]string{
		`{}`:                           "no model",
		`{"models":{"m":{"input":1}}}`: "give both",
		`{"models":{"m":{"input":-1,"output":1}}}`:                         "out of range",
		`{"models":{"m":{"input":3e-6,"output":1}}}`:                       "a million tokens",
		`{"models":{"m*":{"input":1,"output":1}}}`:                         "wildcards",
		`{"models":{"m":{"input":1,"output":1,"long_prompt":{"over":9}}}}`: "long_prompt",
	} {
		var p Prices
		_ = json.Unmarshal([]byte(file), &p)
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
	for name, want := range map[string]string{"gpt-5-turbo-max": "gpt-5-turbo-max", "tell me a secret": "(unnamed)"} {
		if model, _, known := (Prices{}).find(name); known || model != want {
			t.Errorf("%q is taken for %q (known: %v)", name, model, known)
		}
	}
}

// FuzzReply checks that a reply passes unchanged, and reads the same however it is cut into pieces.
func FuzzReply(f *testing.F) {
	for reply := range otherCosts {
		f.Add([]byte(reply))
	}
	f.Add([]byte(streamed(claudeReply("claude-haiku-5-5", "1e99", `,"speed":"fast"`))))
	f.Fuzz(func(t *testing.T, reply []byte) {
		whole, passed := readThrough(bytes.NewReader(reply), false)
		pieces, shown := readThrough(iotest.OneByteReader(bytes.NewReader(reply)), true)
		used := whole.priced()
		switch {
		case !bytes.Equal(passed, reply):
			t.Errorf("it passed as %q", passed)
		case !bytes.Contains(reply, []byte(`"usage`)) && !bytes.Equal(shown, reply):
			t.Errorf("with its usage hidden, it passed as %q", shown)
		case used != pieces.priced() || whole.final != pieces.final:
			t.Errorf("it reads as %+v whole, and as %+v in pieces", whole.reading, pieces.reading)
		case used.Cost.Check("cost") != nil || min(used.Tokens.Input, used.Tokens.Output, used.Tokens.CacheRead, used.Tokens.CacheWrite) < 0:
			t.Errorf("it reads as %+v", used)
		case whole.final && used.UnknownModel && used.Cost == 0:
			t.Errorf("it is free: %+v", whole.reading)
		}
	})
}

// FuzzRequest checks that no request is expected to be free, and that asking for usage works.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"model":"gpt-4o","stream":true,"n":1e99,"max_tokens":1e99,"stream_options":{"x":1},"messages":["\ud83d"]}`))
	f.Add([]byte(`{"stream":true,"stream_options":null,"max_tokens":-1}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		q := readRequest(chat, "/", data)
		e := q.estimate(Prices{}, nil)
		if e.Cost <= 0 && e.UnknownModel || e.Cost.Check("cost") != nil || e.Headroom.Check("headroom") != nil {
			t.Errorf("its estimate is %+v", e)
		}
		if !q.needsUsage {
			return
		}
		asked, err := askForUsage(data)
		if again := readRequest(chat, "/", asked); err == nil && (again.needsUsage || again.limit != q.limit) {
			t.Errorf("it became %s", asked)
		}
	})
}
