package sidecar

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

const (
	// callTimeout outlasts the server's wait for a locked store, so that the
	// caller learns the cause.
	callTimeout = admission.DefaultLockWait + ioTimeout
	// maxReply bounds a reply's head, and its body, in bytes.
	maxReply = 1 << 20
)

// transport is used bare, so no redirect is followed, and it has no proxy. It
// repeats a POST only if not one byte of it was written.
func (c *Client) transport() *http.Transport {
	c.once.Do(func() {
		c.connections = &http.Transport{
			DialContext:            c.dial,
			DisableCompression:     true,
			MaxIdleConnsPerHost:    64,
			MaxResponseHeaderBytes: maxReply,
			// A connection is dropped well before the server would close it, even
			// one that was never used: a request that met that close would be lost.
			IdleConnTimeout: ioTimeout / 2,
		}
	})
	return c.connections
}

func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	network, target, err := resolve(cmp.Or(c.Address, DefaultAddress))
	if err != nil {
		return nil, err
	}
	dial := c.Dial
	if dial == nil {
		dial = Dial
	}
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	for {
		conn, err := dial(ctx, network, target)
		// A Unix socket with a full backlog refuses at once, where TCP would wait.
		if !errors.Is(err, syscall.EAGAIN) || ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(time.Millisecond)
	}
}

// post sends one request, decodes a 200 reply into result and returns its header.
func (c *Client) post(ctx context.Context, target string, header http.Header, body []byte, result any) (http.Header, error) {
	secret := strings.TrimSpace(cmp.Or(c.AdmissionToken, c.Token))
	switch {
	case strings.ContainsFunc(secret, unicode.IsControl):
		return nil, &admission.Error{Code: admission.CodeUnauthorized, Message: "the token holds a control character"}
	case c.AdmissionToken != "":
		header.Set(admissionHeader, secret)
	case c.Token != "":
		header.Set(operatorHeader, secret)
	}
	response, content, err := c.exchange(ctx, target, header, body) //nolint:bodyclose // exchange has closed it
	if err != nil {
		return nil, unavailablef("no answer from the sidecar at %s: %w", cmp.Or(c.Address, DefaultAddress), cmp.Or(ctx.Err(), err))
	}
	if response.StatusCode != http.StatusOK {
		return nil, statusError(response)
	}
	if err := json.Unmarshal(content, result); err != nil {
		return nil, unavailablef("the sidecar's reply cannot be read: %w", err)
	}
	return response.Header, nil
}

func (c *Client) exchange(ctx context.Context, target string, header http.Header, body []byte) (*http.Response, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://deadbolt"+target, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	request.Header = header
	response, err := c.transport().RoundTrip(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if len(content) > maxReply {
		err = fmt.Errorf("the reply is over %d bytes", maxReply)
	}
	return response, content, err
}

func statusError(response *http.Response) error {
	code := admission.CodeUnavailable
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		code = admission.CodeBadRequest
	case http.StatusUnauthorized:
		code = admission.CodeUnauthorized
	case http.StatusForbidden:
		code = CodeForbidden
	}
	return errorf(code, "the sidecar answered %d: %s", response.StatusCode, cmp.Or(causeIn(response.Header), string(code)))
}

func causeIn(header http.Header) string { return asciiLine(header.Get(causeHeader)) }

func unavailablef(format string, args ...any) error {
	return errorf(admission.CodeUnavailable, format, args...)
}
