package meter

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/klauspost/compress/zstd"
)

// A request must be read whole to be priced. To bound memory, only largeAtOnce
// large ones are held at a time, each until it has been sent.
const (
	maxRequest   = 100 << 20
	largeRequest = 512 << 10
	largeAtOnce  = 8
)

var errTooLarge = errors.New("it is larger than the limit of 100 MiB")

// A body is a request's content on its way upstream. Once that is read or
// closed, it gives up its memory and its place among the large ones.
type body struct {
	mu      sync.Mutex // the transport reads in a goroutine of its own
	data    []byte
	sent    bool
	release func()
}

func (b *body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := copy(p, b.data)
	b.data = b.data[n:]
	if len(b.data) > 0 {
		return n, nil
	}
	b.sent = b.sent || n > 0
	b.free()
	return n, io.EOF
}

func (b *body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free()
	return nil
}

func (b *body) free() {
	if b.release != nil {
		b.release()
	}
	b.data, b.release = nil, nil
}

// wasSent reports whether the upstream may have the whole request.
func (b *body) wasSent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sent
}

// fill reads r's content. It waits for a place if that is large, or may be once it is decoded.
func (b *body) fill(ctx context.Context, r *http.Request, places chan struct{}) (err error) {
	if r.ContentLength > maxRequest {
		return errTooLarge
	}
	if r.ContentLength < 0 || r.ContentLength > largeRequest || r.Header.Get("Content-Encoding") != "" {
		select {
		case places <- struct{}{}:
			b.release = func() { <-places }
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	b.data, err = readAll(r.Body, r.ContentLength)
	if len(b.data) <= largeRequest && r.Header.Get("Content-Encoding") == "" && b.release != nil {
		b.release()
		b.release = nil
	}
	return err
}

func readAll(r io.Reader, size int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
	_, err := buffer.ReadFrom(io.LimitReader(r, maxRequest+1))
	if buffer.Len() > maxRequest {
		return nil, errTooLarge
	}
	return buffer.Bytes(), err
}

func decode(data []byte, encoding string) ([]byte, error) {
	switch strings.ToLower(encoding) {
	case "", "identity":
		return data, nil
	case "gzip":
		r, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return readAll(r, 0)
	case "zstd":
		r, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxRequest))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return readAll(r, 0)
	}
	return nil, errors.New("the meter reads only requests that are plain, gzip or zstd")
}

// A request is what is known of a request's cost before it is sent.
type request struct {
	endpoint endpoint
	model    string
	tier     string
	tokens   int64 // of the prompt, roughly
	limit    int64 // of the output; 0 for none
	// needsUsage marks a stream that will report no usage unless the meter asks.
	needsUsage bool
	// background marks one whose reply comes before the work is done.
	background bool
}

// readRequest takes what it can from data. A model that it cannot find is unknown, and so dear.
func readRequest(kind endpoint, path string, data []byte) request {
	var asked struct {
		Model           string `json:"model"`
		Tier            string `json:"service_tier"`
		Speed           string `json:"speed"`
		Limit           count  `json:"max_tokens"`
		OutputLimit     count  `json:"max_output_tokens"`
		CompletionLimit count  `json:"max_completion_tokens"`
		Choices         count  `json:"n"`
		Config          struct {
			Limit count `json:"maxOutputTokens"`
		} `json:"generationConfig"`
		Background bool `json:"background"`
		Stream     bool `json:"stream"`
		Options    struct {
			Usage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	err := json.Unmarshal(data, &asked, lenient)
	_, named, _ := strings.Cut(path, "/models/")
	named, _, _ = strings.Cut(named, ":")
	limit := cmp.Or(asked.OutputLimit.n, asked.CompletionLimit.n, asked.Limit.n, asked.Config.Limit.n)
	return request{
		endpoint: kind, model: cmp.Or(named, asked.Model), tier: cmp.Or(asked.Speed, asked.Tier),
		tokens: min(tokensIn(data), longestPrompt), limit: limit * min(max(asked.Choices.n, 1), 128),
		needsUsage: err == nil && kind == chat && asked.Stream && !asked.Options.Usage, background: asked.Background && !asked.Stream,
	}
}

// askForUsage returns a request of Chat Completions with stream_options.include_usage set.
func askForUsage(data []byte) ([]byte, error) {
	var request struct {
		Options struct {
			Usage bool           `json:"include_usage"`
			Rest  jsontext.Value `json:",embed"`
		} `json:"stream_options"`
		Rest jsontext.Value `json:",embed"`
	}
	err := json.Unmarshal(data, &request, lenient)
	if err != nil {
		return nil, errors.New("its stream_options are not valid") // the error may quote the request
	}
	request.Options.Usage = true
	return json.Marshal(request, lenient, jsontext.PreserveRawStrings(true))
}

const (
	bytesPerToken = 4
	longestPrompt = 1_000_000
)

// tokensIn guesses the tokens in JSON. A long string of ASCII with no space is
// taken for an encoded image or file, which costs far less than text of its size.
func tokensIn(data []byte) int64 {
	const stride, leastMedia = 1024, 1500 * bytesPerToken
	size := len(data)
	for len(data) > leastMedia { // only long strings count, so most need not be looked at
		piece, rest, _ := bytes.Cut(data[stride:], []byte{'"'})
		if len(piece) > leastMedia && bytes.IndexByte(piece, ' ') < 0 && utf8.RuneCount(piece[:256]) == 256 {
			size -= max(0, len(piece)-leastMedia-len(piece)/100)
		}
		data = rest
	}
	return int64(size / bytesPerToken)
}
