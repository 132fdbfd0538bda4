package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

func init() {
	onRequest["confine"] = true
	register("confine", func(b *B) {
		if _, err := confine.Available(); err != nil {
			b.Skipf("%v", err)
		}
		b.Part(benchConfinedLaunch)
		b.Part(benchConfinedGoBuild)
		b.Part(benchConfinedNPM)
	})
}

// A workshop is a world whose programs run in a folder apart from its store, as a project is.
type workshop struct{ *harness.World }

func (b *B) workshop() workshop {
	w := workshop{b.World()}
	w.Life = 10 * time.Minute
	w.Mkdir("work")
	// The folders above a hidden place are listed at each launch, so the home must not be empty.
	w.Write("home/.ssh/key", "made-up\n")
	for i := range 60 {
		w.Write(fmt.Sprint("home/file", i), "")
	}
	return w
}

func (w workshop) program(argv ...string) *exec.Cmd {
	cmd := w.Program(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = w.Path("work"), os.Stderr
	return cmd
}

func (w workshop) confined(argv ...string) []string {
	return append([]string{w.Bin, "run", "-q", "--confine", "--"}, argv...)
}

func benchConfinedLaunch(b *B) {
	w := b.workshop()
	compare := func(row Row, rounds int, product, peer []string) {
		if _, err := exec.LookPath(peer[0]); err != nil {
			b.Notef("%s is not on PATH", peer[0])
			return
		}
		b.Compare(row, rounds, func() time.Duration { return b.Time(w.program(product...)) },
			func() time.Duration { return b.Time(w.program(peer...)) })
	}
	const measure = "run --confine -- true"
	compare(Row{Measure: measure, Peer: "run -- true", Target: AtMostTimes(1.7)}, 200,
		w.confined("true"), []string{w.Bin, "run", "--", "true"})
	gated := []string{w.Bin, "run", "--tools", "Bash"}
	compare(Row{Measure: "… with --tools, and so the agents' hooks", Peer: "without --confine", Target: AtMostTimes(1.7)}, 100,
		append(slices.Clone(gated), "--confine", "--", "true"), append(gated, "--", "true"))
	settings := w.Write("srt.json", `{"network":{"allowedDomains":[],"deniedDomains":[]},
		"filesystem":{"denyRead":["~/.ssh"],"allowWrite":["."],"denyWrite":[]}}`)
	compare(Row{Measure: measure, Peer: "sandbox-runtime", Target: AtMostTimes(0.1)}, 20,
		w.confined("true"), []string{"srt", "--settings", settings, "true"})
	compare(Row{Measure: measure, Peer: "bubblewrap"}, 100, w.confined("true"), []string{"bwrap", "--ro-bind", "/", "/", "--dev", "/dev",
		"--proc", "/proc", "--bind", w.Path("work"), w.Path("work"), "--tmpfs", w.Path("home/.ssh"), "--unshare-all", "true"})
}

// compareWork times a command confined and bare, each time after the named folders have been removed.
func (b *B) compareWork(w workshop, row Row, rounds int, argv []string, remove ...string) {
	trial := func(argv []string) Trial {
		return func() time.Duration {
			for _, path := range remove {
				b.Must(os.RemoveAll(w.Path(path)))
			}
			return b.Time(w.program(argv...))
		}
	}
	row.Peer = "bare"
	b.Compare(row, rounds, trial(w.confined(argv...)), trial(argv))
}

func benchConfinedGoBuild(b *B) {
	w := b.workshop()
	imported := "fmt"
	if b.Quick {
		imported = "unsafe"
	}
	w.Write("work/go.mod", "module example.test\n\ngo 1.24\n")
	w.Write("work/main.go", fmt.Sprintf("package main\n\nimport _ %q\n\nfunc main() {}\n", imported))
	w.Setenv("GOCACHE", w.Path("home/.cache/go-build"))
	b.compareWork(w, Row{Measure: "cold go build, confined", Target: AtMostTimes(1.05)}, 3,
		[]string{"go", "build", "-o", "program", "."}, "home/.cache/go-build", "work/program")
}

func benchConfinedNPM(b *B) {
	if _, err := exec.LookPath("npm"); err != nil {
		b.Skipf("npm is not on PATH")
	}
	w, packages := b.workshop(), 150
	if b.Quick {
		packages = 5
	}
	type object = map[string]any
	routes := http.NewServeMux()
	registry := httptest.NewServer(routes)
	b.Cleanup(registry.Close)
	dependencies := object{}
	locked := object{"": object{"dependencies": dependencies}}
	for i := range packages {
		name := fmt.Sprint("package-", i)
		archive := b.npmPackage(name)
		routes.HandleFunc("/"+name+".tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
		sum := sha512.Sum512(archive)
		dependencies[name] = "1.0.0"
		locked["node_modules/"+name] = object{
			"version": "1.0.0", "resolved": registry.URL + "/" + name + ".tgz", "bin": object{name: "0.js"},
			"integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:]),
		}
	}
	for name, content := range map[string]object{
		"package.json": {"dependencies": dependencies}, "package-lock.json": {"lockfileVersion": 3, "packages": locked},
	} {
		text, err := json.Marshal(content)
		b.Must(err)
		w.Write("work/"+name, string(text))
	}
	w.Setenv("npm_config_cache", w.Path("home/.npm"))
	measure := fmt.Sprintf("npm ci of %d packages from a local registry, confined", packages)
	b.compareWork(w, Row{Measure: measure, Target: AtMostTimes(1.15)}, 4,
		[]string{"npm", "ci", "--silent", "--no-audit", "--no-fund", "--no-update-notifier", "--registry", registry.URL},
		"home/.npm", "work/node_modules")
}

// npmPackage returns an archive of 20 scripts of 4 kB.
func (b *B) npmPackage(name string) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	add := func(name, content string) {
		b.Must(files.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))}))
		_, err := files.Write([]byte(content))
		b.Must(err)
	}
	add("package.json", fmt.Sprintf(`{"name":%q,"version":"1.0.0","bin":"0.js"}`, name))
	for i := range 20 {
		add(fmt.Sprint(i, ".js"), strings.Repeat("// "+name+"\n", 300))
	}
	b.Must(files.Close())
	b.Must(zipped.Close())
	return archive.Bytes()
}
