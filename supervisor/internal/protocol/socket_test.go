package protocol

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

func TestARequestIsRefusedUnlessWhollyUnderstood(t *testing.T) {
	for line, cause := range map[string]string{
		`{"Who":true}`: "",
		`{"Version":1,"Claim":{"Policy":{"max_calls":1}}}`: "",
		`{"Version":1000,"Who":true}`:                      "version 1000",
		`{"Version":1,"Reboot":true}`:                      "Reboot",
		`{"Version":1,"Claim":{"Policy":{"max_tea":1}}}`:   "max_tea",
	} {
		_, err := DecodeRequest([]byte(line))
		if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want the cause %q", line, err, cause)
		}
	}
}

func TestAStopOfAnyVersionIsTaken(t *testing.T) {
	for _, line := range []string{
		`{"Stop":{"Reason":"halted","Now":true}}`,
		`{"Version":1000,"Why":[],"Stop":{"Reason":"halted","Softly":1,"Now":true}}`,
		`{"Version":"next","Stop":{"Reason":"halted","Now":true}}`,
	} {
		req, err := DecodeRequest([]byte(line))
		if err != nil || req.Stop == nil || req.Stop.Reason != outcome.Halted || !req.Stop.Now {
			t.Errorf("%s: got %+v, %v", line, req.Stop, err)
		}
	}
}
