package starts

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"
)

func TestAStartHasEveryNameAndEveryInterpreter(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/deep/er", 0o700))
	for name, content := range map[string]string{
		"deep/real": "binary", "script": "#! \t./link -a  b \nrest", "outer": "#!./script", "again": "#!./again", "ld-linux.so.2": "",
	} {
		must(t, os.WriteFile(dir+"/"+name, []byte(content), 0o700))
	}
	must(t, os.WriteFile(dir+"/text", nil, 0o600))
	for name, target := range map[string]string{"link": "middle", "middle": dir + "/down/../real", "down": "deep/er", "loop": "loop"} {
		must(t, os.Symlink(target, dir+"/"+name))
	}
	for line, want := range map[string]string{
		"link x":                              `link middle real zero ["x"]`,
		"outer x":                             `outer zero ["x"]; script ["outer" "x"]; link middle real ["-a  b" "./script" "outer" "x"]`,
		"ld-linux.so.2 --argv0 y deep/real x": `ld-linux.so.2 zero ["--argv0" "y" "deep/real" "x"]; real ["x"]`,
		"ld-linux.so.2 --list deep/real":      `ld-linux.so.2 zero ["--list" "deep/real"]`,
		"/../.." + dir + "/down/../real":      `real zero []`,
		"none":                                "no such file or directory",
		"text/x":                              "not a directory",
		"text":                                "permission denied",
		"deep":                                "permission denied",
		"loop":                                "too many levels of symbolic links",
	} {
		words := strings.Fields(line)
		s := view{proc: "/proc/self", cwd: dir}.start(dir, words[0], append([]string{"zero"}, words[1:]...))
		var programs []string
		for _, p := range s.Programs {
			for i := range p.Names {
				p.Names[i] = path.Base(p.Names[i])
			}
			programs = append(programs, fmt.Sprintf("%s %q", strings.Join(p.Names, " "), p.Words))
		}
		got := strings.Join(programs, "; ")
		if s.Errno != 0 {
			got = s.Errno.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	if s := (view{proc: "/proc/self", cwd: dir}).start(dir, "again", nil); len(s.Programs) != 1+maxInterpreters {
		t.Errorf("a script that is its own interpreter has %d programs", len(s.Programs))
	}
}
