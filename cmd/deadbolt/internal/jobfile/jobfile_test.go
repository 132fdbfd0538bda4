package jobfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/jobfile"
	"github.com/deadbolt-supervisor/deadbolt/cmd/deadbolt/internal/option"
)

func save(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "job")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// apply returns the command and the flags that are set, as one line.
func apply(t testing.TB, text string, args ...string) (string, error) {
	t.Helper()
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	fs.String("name", "", "")
	fs.String("health-url", "", "")
	fs.String("file", "", "")
	fs.Bool("detach", false, "")
	for name, kind := range map[string]option.Kind{
		"cwd": option.Path, "max-calls": option.Number, "tools": option.Allowed, "irreversible": option.Restricted,
		"env": option.Variables, "env-file": option.Paths, "price": option.Pairs,
	} {
		option.Add(fs, kind, name, "", nil)
	}
	if err := fs.Parse(args); err != nil {
		t.Fatal(err)
	}
	path := save(t, text)
	command, err := jobfile.Apply(path, fs)
	got := fmt.Sprintf("%q", command)
	fs.VisitAll(func(f *pflag.Flag) {
		if f.Changed || f.Value.String() != f.DefValue {
			got += " " + f.Name + "=" + strings.ReplaceAll(f.Value.String(), filepath.Dir(path), "DIR")
		}
	})
	return got, err
}

const job = `# A job.
command = ["agent", "--go"]
name = "nightly"
max_calls = 1_000
tools = ["read", "write"]
cwd = "work"
detach = true

[health]
url = "http://127.0.0.1/"

[env]
A = "1"
B = 2
`

func TestApply(t *testing.T) {
	const want = `["agent" "--go"] cwd=DIR/work detach=true env=A=1,B=2 health-url=http://127.0.0.1/ max-calls=1000 name=nightly tools=read,write`
	for _, text := range []string{job, "\ufeff" + job, strings.ReplaceAll(job, "\n", "\r\n"), strings.ReplaceAll(job, "\n", " \n\t")} {
		if got, err := apply(t, text); got != want || err != nil {
			t.Errorf("%q:\n got %s, %v\nwant %s", text, got, err, want)
		}
	}
}

func TestFlagsOverrideTheFile(t *testing.T) {
	got, err := apply(t, job, "--tools", "ls", "--env", "B=3", "--detach=false")
	for _, want := range []string{"tools=ls", "env=B=3,A=1", "detach=false", "name=nightly"} {
		if !strings.Contains(got, want) || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestFlagsAddToWhatRestricts(t *testing.T) {
	got, err := apply(t, "irreversible = ['deploy']\nprice = 'a=1, b=2'\nenv-file = ['a', 'b']",
		"--irreversible", "rm", "--price", "c=3,a=4", "--env-file", "c")
	if want := "[] env-file=DIR/a,DIR/b,c irreversible=rm,deploy price=c=3,a=4,b=2"; got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestAVariableMayBeNamedLikeAnOption(t *testing.T) {
	for _, text := range []string{"[env]\n'cwd' = 'x'", "[env]\n\"cwd\" = 'x'", "env = {cwd = 'x'}", "env.cwd = 'x'", "env = ['cwd=x']\nhealth = {}"} {
		if got, err := apply(t, text); got != "[] env=cwd=x" || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestAnOptionThatLimitsNothingIsAnOrdinaryKey(t *testing.T) {
	if got, err := apply(t, "[env]\nname = 'a'\nenv = 'prod'"); got != "[] env=name=a,env=prod" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"\n\nnane = 'x'":                    `:3: unknown key "nane"; did you mean "name"?`,
		"file = 'x'":                        `:1: unknown key "file"`,
		"\ndetach = 'yes'":                  `:2: detach cannot be a string; write it like detach = true`,
		"name = ['a']":                      `:1: name cannot be a list`,
		"tools = [1]":                       `:1: each item of "tools" must be a string`,
		"[health]\nname = 'x'":              `:2: unknown key "health.name"; move name above the [health] line`,
		"max-calls = 1\nmax_calls = 2":      `:2: max-calls is already set on line 1`,
		"name = 'a'\n\nname = 'b'":          `:3: this is not valid TOML`,
		"\nname = nightly":                  `:2: this is not valid TOML`,
		"[env]\nA = '1'\nmax_calls = 1":     `:3: max_calls is an option, but stands under [env]; move it above`,
		"[env]\ntools = ['read']":           `:2: tools is an option`,
		"[env]\nhealth.url = 'x'":           `:2: health.url is an option`,
		"[env]\ncommand = 'x'":              `:2: command is an option`,
		"tools = {}":                        `:1: tools cannot be {}`,
		"\nname = \u201ca\u201d":            `straight quotes`,
		"name = false1":                     `straight quotes`,
		"name: a":                           `key = value`,
		`cwd = "C:\Users"`:                  `'single quotes'`,
		"detach = True":                     `in lower case`,
		"name\u00a0= 'a'":                   `no-break space`,
		"```toml\nname = 'a'":               "remove the ``` lines",
		"command = []":                      `:1: command must be a list`,
		"[[job]]":                           `:1: a job file holds one job`,
		"\xff\xfen\x00":                     `save it as UTF-8`,
		"a = " + strings.Repeat("[", 20000): `limit of 10000 brackets`,
		strings.Repeat("#", 1<<20+1):        `limit of 1 MiB`,
	} {
		if _, err := apply(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

const env = "\ufeff# Keys.\r\nA=1\r\n\r\n  export B = two words # why\r\nC='$x # \\n'\nD=\"a\\tb\n\\\"c\\\"\"  \nE=\nF=a#b=c"

func TestReadEnv(t *testing.T) {
	want := []string{"A=1", "B=two words", `C=$x # \n`, "D=a\tb\n\"c\"", "E=", "F=a#b=c"}
	if got, err := jobfile.ReadEnv(save(t, env)); !slices.Equal(got, want) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for text, want := range map[string]string{
		"A=1\n\nsecret\n\n":   ":3: want NAME=value",
		"A='x\ny'\nB='secret": ":3: the value of B has no closing quote",
		`A="secret"secret`:    ":1: the value of A goes on",
	} {
		_, err := jobfile.ReadEnv(save(t, text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

// The fuzz targets check that line ends never matter.

func FuzzJobFile(f *testing.F) {
	f.Add(job)
	f.Add("env = {A = 'b', C.D = 1.5}\ncommand = 'a | b'\nname = '''\nx'''")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\r", "")
		unix, unixErr := apply(t, text)
		dos, dosErr := apply(t, strings.ReplaceAll(text, "\n", "\r\n"))
		if unix != dos || (unixErr == nil) != (dosErr == nil) {
			t.Errorf("%s, %v\n%s, %v", unix, unixErr, dos, dosErr)
		}
	})
}

func FuzzEnvFile(f *testing.F) {
	f.Add(env)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\r", "")
		unix, _ := jobfile.ReadEnv(save(t, text))
		dos, _ := jobfile.ReadEnv(save(t, strings.ReplaceAll(text, "\n", "\r\n")))
		if !slices.Equal(unix, dos) {
			t.Errorf("%q\n%q", unix, dos)
		}
	})
}
