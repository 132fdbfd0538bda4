package shell

import "github.com/deadbolt-supervisor/deadbolt/admission/policy"

// Line reads a line as [Starts] does, without the JSON that would alter a fuzzer's bytes.
func Line(line, dir string) ([]policy.Call, error) {
	r := &reader{dirs: []string{dir}}
	r.script(line)
	return r.starts, r.err
}
