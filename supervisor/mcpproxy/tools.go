package mcpproxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/procgroup"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
)

// toolPage is a server's answer to tools/list.
type toolPage struct {
	Error *struct {
		Message string `json:"message"`
	} `json:"error"`
	Result struct {
		Tools []struct {
			Name string `json:"name"`
		} `json:"tools"`
		NextCursor string `json:"nextCursor"`
	} `json:"result"`
}

func (t toolPage) names() (names []string) {
	for _, tool := range t.Result.Tools {
		names = append(names, tool.Name)
	}
	return names
}

// announce tells the enclosing run which tools a listing holds, so that it knows
// them when the agent's hook asks under another name.
func (p *proxy) announce(listing []byte) {
	var page toolPage
	if p.parent != nil && json.Unmarshal(listing, &page, lenient) == nil && len(page.Result.Tools) > 0 {
		// At worst a call is judged twice.
		_, _ = protocol.CallParent(p.forwarding, p.parent.Socket, protocol.Request{Serves: page.names()})
	}
}

// allTools returns the names on all the pages of a server's list. ask returns the answer to one request.
func allTools(params mcpwire.Object, ask func(params mcpwire.Object) ([]byte, error)) (names []string, err error) {
	for {
		line, err := ask(params)
		if err != nil {
			return nil, err
		}
		var page toolPage
		err = json.Unmarshal(line, &page, lenient)
		names = append(names, page.names()...)
		switch {
		case err != nil || page.Result.Tools == nil:
			return nil, errors.New("its answer to tools/list is no list of tools")
		case len(names) > maxTools || page.Result.NextCursor != "" && page.Result.NextCursor == params["cursor"]:
			return nil, fmt.Errorf("it lists over %d", maxTools)
		case page.Result.NextCursor != "":
			params["cursor"] = page.Result.NextCursor
		case len(names) == 0:
			return nil, errors.New("it lists none")
		default:
			return names, nil
		}
	}
}

// toolsPatience is how long [Tools] waits in all, as npx may have to download the server first.
const toolsPatience = 2 * time.Minute

// Tools starts a stdio MCP server, returns the names of its tools, and leaves no
// process behind. It calls none of them. The server's own messages go to stderr.
func Tools(ctx context.Context, command []string, stderr *os.File) ([]string, error) {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer requests.Close()
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close())
	}
	defer answers.Close()
	tree, err := procgroup.Start(procgroup.Command{Args: command, Stdin: stdin, Stdout: stdout, Stderr: stderr})
	stdin.Close()
	stdout.Close()
	if err != nil {
		return nil, err
	}
	defer tree.Stop(ctx, exitWait)
	defer requests.Close()
	_ = answers.SetReadDeadline(time.Now().Add(toolsPatience)) // pipes have deadlines
	defer context.AfterFunc(ctx, func() { answers.Close() })()

	names, err := (&lister{requests: requests, answers: mcpwire.NewReader(answers, MaxMessage)}).list()
	if err != nil {
		return nil, fmt.Errorf("the server's tools cannot be listed: %w", err)
	}
	return names, nil
}

// A lister is just enough of a client to ask for tools.
type lister struct {
	requests io.Writer
	answers  *mcpwire.Reader
	sent     int
}

func (l *lister) list() ([]string, error) {
	client, params := mcpwire.Object{"name": "deadbolt", "version": "1"}, mcpwire.Object{}
	line, err := l.ask("initialize", mcpwire.Object{"protocolVersion": "2025-11-25", "capabilities": mcpwire.Object{}, "clientInfo": client})
	if err != nil {
		return nil, err
	}
	var greeting toolPage
	if json.Unmarshal(line, &greeting, lenient) == nil && greeting.Error != nil { // a modern server has no handshake
		const prefix = "io.modelcontextprotocol/"
		params["_meta"] = mcpwire.Object{
			prefix + "protocolVersion": mcpwire.ModernVersion, prefix + "clientInfo": client, prefix + "clientCapabilities": mcpwire.Object{},
		}
	} else {
		l.send(mcpwire.Request{}.Ask("notifications/initialized", nil))
	}
	return allTools(params, func(params mcpwire.Object) ([]byte, error) { return l.ask(mcpwire.ListTools, params) })
}

// send drops errors: if the server has gone, the next read says so.
func (l *lister) send(line []byte) { _, _ = fmt.Fprintf(l.requests, "%s\n", bytes.TrimSpace(line)) }

func (l *lister) ask(method string, params mcpwire.Object) ([]byte, error) {
	l.sent++
	id := jsontext.Value(strconv.Itoa(l.sent))
	l.send(mcpwire.Request{ID: id}.Ask(method, params))
	for {
		line, err := l.answers.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, errors.New("it ended without answering " + method)
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, fmt.Errorf("it did not answer %s within %v", method, toolsPatience)
		case err != nil:
			return nil, err
		}
		if e := mcpwire.Skim(line); e.Response && e.ID != nil && keyOf(e.ID) == keyOf(id) {
			return line, nil
		}
	}
}
