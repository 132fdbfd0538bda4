package meter

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// An exchange is one request on its way through the meter.
type exchange struct {
	meter   *Meter
	run     string   // to charge
	account *account // the run's own, or else that of a run above it
	route   *route
	rest    string // of the escaped path, after the route's name

	// These are set if the request is charged.
	request request
	body    *body
	status  int
	reply   *tap
}

// charge reserves the request's cost, forwards it, and settles.
func (x *exchange) charge(w http.ResponseWriter, r *http.Request, kind endpoint) {
	x.body = new(body)
	defer x.body.Close()
	err := x.read(r, kind)
	if err != nil {
		refuse(w, r, unmeterable(err))
		return
	}
	listPrice := subscribed(r)
	var likely admission.Estimate
	decision, err := x.meter.Ledger.Reserve(r.Context(), x.run, func() admission.Estimate {
		likely = x.request.estimate(x.account.prices, x.account.history.of(x.request.model))
		likely.ListPrice = listPrice
		return likely
	})
	switch {
	case err != nil && r.Context().Err() != nil:
		refuse(w, r, stopping(x.run))
		return
	case err != nil: // the store's own error may name its address
		answer(w, r, http.StatusServiceUnavailable, "the gate cannot decide the request now")
		return
	case !decision.Allowed:
		refuse(w, r, cmp.Or(decision.Note, string(decision.Code)))
		return
	}
	// A cut stream leaves forward by a panic. The client does not wait for the commit.
	defer func() {
		used := x.used(likely.Usage)
		used.ListPrice = listPrice && used != admission.Usage{}
		x.meter.busy.Go(func() { x.meter.Ledger.Settle(x.run, decision.CallID, used) })
	}()
	x.forward(w, r)
}

// read takes in the request's body, and leaves in r what is to be sent.
func (x *exchange) read(r *http.Request, kind endpoint) error {
	err := x.body.fill(r.Context(), r, x.meter.places)
	if err != nil {
		return err
	}
	plain, err := decode(x.body.data, r.Header.Get("Content-Encoding"))
	if err != nil {
		return err
	}
	x.request = readRequest(kind, r.URL.Path, plain)
	if x.request.background {
		return errBilledLater
	}
	if x.request.needsUsage {
		x.body.data, err = askForUsage(plain)
		r.Header.Del("Content-Encoding")
	}
	x.body.sent = len(x.body.data) == 0
	r.Body, r.ContentLength, r.TransferEncoding = x.body, int64(len(x.body.data)), nil
	r.Header.Del("Accept-Encoding") // so the transport asks for gzip, and decodes it
	r.Header.Del("Expect")
	return err
}

// used returns what to charge once the exchange is over.
func (x *exchange) used(likely admission.Usage) admission.Usage {
	// After a gateway's timeout, the model may well have gone on.
	timedOut := x.status == http.StatusGatewayTimeout || x.status == 524
	switch {
	case x.reply != nil && x.reply.final:
		return x.reported()
	case x.reply != nil:
		return x.request.guess(x.account.prices, likely, x.reply.reading, x.reply.visible)
	case timedOut || x.status == 0 && x.body.wasSent():
		return likely
	}
	return admission.Usage{}
}

func (x *exchange) reported() admission.Usage {
	parts := append([]counts{x.reply.counts}, x.reply.extra...)
	if x.request.endpoint != messages { // whose usage names the speed unless that is the usual one
		parts[0].tier = cmp.Or(parts[0].tier, x.request.tier)
	}
	return x.account.prices.usage(x.request.model, parts...)
}

var errRedirected = errors.New("it redirects the request, which would go round the meter; give its final address")

func (x *exchange) forward(w http.ResponseWriter, r *http.Request) {
	proxy := httputil.ReverseProxy{
		Rewrite:        func(out *httputil.ProxyRequest) { x.route.rewrite(out, x.rest, x.account.reveal) },
		Transport:      x.route.transport,
		ModifyResponse: x.listen,
		BufferPool:     &buffers,
		ErrorLog:       silent,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() != nil {
				refuse(w, r, stopping(x.run))
				return
			}
			answer(w, r, http.StatusBadGateway, "the model's upstream "+x.route.target.Host+" failed: "+cause(err))
		},
	}
	proxy.ServeHTTP(w, r)
}

// listen puts a tap on the reply to a request that is charged.
func (x *exchange) listen(reply *http.Response) error {
	x.status = reply.StatusCode
	switch {
	case x.body == nil || x.status >= http.StatusBadRequest:
		return nil
	case x.status >= http.StatusMultipleChoices:
		return errRedirected
	}
	x.reply = &tap{
		ReadCloser: reply.Body, hide: x.request.needsUsage, onData: x.account.stir,
		onFinal: func() { x.account.history.add(x.request, x.reported()) },
	}
	reply.Body = x.reply
	if x.reply.hide {
		reply.ContentLength = -1
		reply.Header.Del("Content-Length")
	}
	return nil
}

// cause describes a failure to reach the upstream, without the text of others,
// which may quote a URL's key or a reply.
func cause(err error) string {
	operation, ok := errors.AsType[*net.OpError](err)
	certificate, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, errRedirected):
		return errRedirected.Error()
	case untrusted:
		return certificate.Error()
	case ok:
		return operation.Error()
	case errors.Is(err, errTunnel):
		return err.Error()
	}
	return "it closed the connection, or did not speak HTTP"
}

// silent keeps net/http's messages, which may quote a request, off standard error.
var silent = log.New(io.Discard, "", 0)

var buffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	buffer, ok := p.pool.Get().(*[32 << 10]byte)
	if !ok {
		buffer = new([32 << 10]byte)
	}
	return buffer[:]
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[32 << 10]byte)(buffer)) }
