package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const opaVersion = "v1.22.4"

// gateRego makes the checks of a plain admission on one root run. It leaves out
// the credential, which deadbolt does check in these measures.
const gateRego = `package gate

default allow := false

allow if {
	run := data.runs[input.agent_id]
	run.state == "active"
	now := time.now_ns() / 1000000000
	now < run.expires_at
	now < run.hard_deadline_at
	not input.tool in run.clips
	input.tool in run.tools
	lower(input.dest) in run.dest
	not input.tool in run.irreversible
}
`

// opaBinary builds OPA from its Go module, once, outside the checkout.
func opaBinary(b *B) string {
	cache, err := os.UserCacheDir()
	b.Must(err)
	dir := filepath.Join(cache, "deadbolt-ci", "opa-"+opaVersion)
	path := filepath.Join(dir, "opa")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	fmt.Fprintf(os.Stderr, "building OPA %s into %s, which takes some minutes\n", opaVersion, dir)
	install := exec.Command("go", "install", "github.com/open-policy-agent/opa@"+opaVersion)
	install.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
	if out, err := install.CombinedOutput(); err != nil {
		b.Fatalf("build OPA: %v\n%s", err, out)
	}
	return path
}

// serveOPA starts OPA's server with its decision log going to a file and its
// other logs off. When the part ends, the log must hold every decision.
func serveOPA(b *B, address string) endpoint {
	w := b.World()
	later := time.Now().Add(time.Hour).Unix()
	data, err := json.Marshal(map[string]any{"runs": map[string]any{"worker": map[string]any{
		"state": "active", "expires_at": later, "hard_deadline_at": later,
		"tools": gateTools, "dest": gateDests, "clips": []string{}, "irreversible": []string{},
	}}})
	b.Must(err)
	listen := address
	if address[0] == '/' {
		listen = "unix://" + address
	}
	server := w.Launch(w.Program(opaBinary(b), "run", "--server", "--addr", listen, "--skip-version-check",
		"--log-level", "error", "--set", "decision_logs.console=true",
		w.Write("gate.rego", gateRego), w.Write("data.json", string(data))))

	e := awaitEndpoint(b, server, address).posting("/v1/data/gate/allow", "", fmt.Sprintf(`{"input":`+gateCall+`}`, "worker"),
		`"result":true`)
	b.Cleanup(func() {
		if logged := int64(strings.Count(server.Stderr(), `"msg":"Decision Log"`)); logged < e.answered.Load() {
			b.Fatalf("OPA logged %d of %d decisions", logged, e.answered.Load())
		}
	})
	return e
}
