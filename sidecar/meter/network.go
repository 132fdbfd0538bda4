package meter

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// Network is how a job would itself have reached its upstreams.
type Network struct {
	HTTPProxy, HTTPSProxy, NoProxy string
	// Certificates names files of authorities to trust beside the system's.
	Certificates []string
}

func networkOf(getenv func(string) string) Network {
	either := func(name string) string { return cmp.Or(getenv(strings.ToLower(name)), getenv(name)) }
	n := Network{
		HTTPProxy: cmp.Or(either("HTTP_PROXY"), either("ALL_PROXY")), HTTPSProxy: cmp.Or(either("HTTPS_PROXY"), either("ALL_PROXY")),
		NoProxy: either("NO_PROXY"),
	}
	for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"} {
		if getenv(name) != "" {
			n.Certificates = append(n.Certificates, getenv(name))
		}
	}
	return n
}

var errTunnel = errors.New("the HTTP proxy refused the connection")

// A lazyTransport is made at its first use, as reading the authorities would slow every launch.
type lazyTransport struct{ get func() *http.Transport }

func (t *lazyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.get().RoundTrip(r)
}

// transport returns one whose connections are closed when ctx ends.
func (n Network) transport(ctx context.Context) http.RoundTripper {
	return &lazyTransport{sync.OnceValue(func() *http.Transport {
		proxyFor := (&httpproxy.Config{HTTPProxy: n.HTTPProxy, HTTPSProxy: n.HTTPSProxy, NoProxy: n.NoProxy}).ProxyFunc()
		t := &http.Transport{
			Proxy:       func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
			DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
				if reply.StatusCode != http.StatusOK {
					return fmt.Errorf("%w with status %d", errTunnel, reply.StatusCode)
				}
				return nil
			},
			TLSClientConfig: &tls.Config{RootCAs: n.authorities()}, TLSHandshakeTimeout: 30 * time.Second,
			ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute},
			MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, WriteBufferSize: 64 << 10,
		}
		context.AfterFunc(ctx, t.CloseIdleConnections)
		return t
	})}
}

// authorities returns nil for the system's alone. A file that cannot be read adds none, as in Node.
func (n Network) authorities() *x509.CertPool {
	if len(n.Certificates) == 0 {
		return nil
	}
	pool, _ := x509.SystemCertPool()
	pool = cmp.Or(pool, x509.NewCertPool())
	for _, path := range n.Certificates {
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() && info.Size() < maxMessage {
			pem, _ := os.ReadFile(path)
			pool.AppendCertsFromPEM(pem)
		}
	}
	return pool
}
