package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

// The suite starts this program again as the job, with fetchVariable set.
const fetchVariable = "BENCH_FETCH"

func init() {
	register("egress", benchEgress)
	if os.Getenv(fetchVariable) != "" {
		os.Exit(fetchAsJob(os.Getenv(fetchVariable)))
	}
}

func benchEgress(b *B) {
	w := b.World(harness.Bare)
	work := w.Mkdir("work")
	self, err := os.Executable()
	b.Must(err)
	size := map[bool]int{true: 100e6, false: 1e9}[b.Quick]
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(size))
		for piece, left := make([]byte, 1e6), size; left > 0; left -= len(piece) {
			_, _ = w.Write(piece) // the client counts
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	b.Cleanup(plain.Close)
	b.Cleanup(secure.Close)

	var peak float64 // of the supervisor's memory
	job := func(target string, flags ...string) Trial {
		return func() (took time.Duration) {
			args := append([]string{"run", "--cwd", work, "--env", fetchVariable + "=" + target}, flags...)
			_, err := fmt.Sscan(w.OK(append(args, "--", self)...).Stdout, &took, &peak)
			b.Must(err)
			return took
		}
	}
	proxied := []string{"--confine", "--dest", "127.0.0.1"}
	for _, server := range []*httptest.Server{secure, plain} {
		through, direct := job(server.URL, proxied...), job(server.URL)
		times := b.Interleave(5, through, direct)
		name := fmt.Sprintf("%s over %s through the proxy", Bytes(float64(size)), strings.ToUpper(strings.Split(server.URL, ":")[0]))
		b.Report(Row{
			Measure: name, Figure: float64(size) / times[0].Median(), Unit: BytesPerSecond,
			Peer: "direct, unconfined", PeerFigure: float64(size) / times[1].Median(), Target: AtLeastTimes(0.5),
		})
		direct()
		idle := peak
		through()
		b.Report(Row{Measure: "the supervisor's peak memory meanwhile", Figure: peak, Unit: Bytes, Peer: "direct, unconfined", PeerFigure: idle})
	}
	address := plain.Listener.Addr().String()
	b.Compare(Row{Measure: "a confined TCP connection", Peer: "unconfined"}, 5, job(address, "--confine"), job(address))
}

// fetchAsJob prints how long it takes to download a URL, or to connect to an address, and its parent's peak memory.
func fetchAsJob(target string) int {
	began, rounds := time.Now(), 1
	var err error
	if strings.Contains(target, "://") {
		err = download(target)
	} else {
		rounds = 300
		for i := 0; i < rounds && err == nil; i++ {
			var conn net.Conn
			conn, err = net.Dial("tcp", target)
			if err == nil {
				conn.Close()
			}
		}
	}
	took := time.Since(began) / time.Duration(rounds)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	var peak int64
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", os.Getppid())) // else the figure is plainly missing
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &peak)
	fmt.Println(int64(took), peak<<10)
	return 0
}

func download(target string) error {
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} // the server is the suite's own
	if os.Getenv("DEADBOLT_PROXY") != "" {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: os.Getenv("DEADBOLT_PROXY")}) // even for loopback
	}
	response, err := (&http.Client{Transport: transport}).Get(target)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	_, err = io.Copy(struct{ io.Writer }{io.Discard}, response.Body) // in pieces of 32 KiB, as to a file
	return err
}
