package main

import (
	"bytes"
	legacyjson "encoding/json"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpbundle"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpproxy"
)

// FuzzSettings gives one text to each reader of what operators write: durations,
// deadlines, money, the grants file and the bundle's config. What one accepts
// must mean what it means to the standard library.
func FuzzSettings(f *testing.F) {
	for _, seed := range []string{
		"90", "1.5d12h", "106751d23h", "1e-7", " 0.25 ", "999999999999.999999", "2030-01-02 15:04:05z",
		`{"send":{"nonce":"n-1","expires_at":1900000000}}`,
		`{"version":2,"agent":"a","database":"/db","events":"/events","command":"/bin/sh","args":["x"],"tools":["t*"],"destinations":[],
		"offline_tools":["t"],"irreversible_tools":["tt"],"spend_cap_usd":1.5,"hard_deadline_at":4000000000,"renewal_mode":"activity"}`,
	} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "settings.json")
	f.Fuzz(func(t *testing.T, text string) {
		checkDuration(t, text)
		checkMoney(t, text)
		if !strings.Contains(text, "{") {
			return
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if grants, err := mcpproxy.ReadGrants(path); err == nil {
			checkReading(t, text, grants)
		}
		if config, err := mcpbundle.ReadConfig(path); err == nil {
			checkReading(t, text, config)
		}
	})
}

func checkDuration(t *testing.T, text string) {
	if deadline, err := parseDeadline(text); err == nil && deadline.IsZero() {
		t.Errorf("%q is accepted, and sets no deadline", text)
	}
	got, err := parseDuration(text)
	if err != nil {
		return
	}
	if want, err := time.ParseDuration(text); got < 0 || err == nil && got != want {
		t.Errorf("%q is read as %v", text, got)
	}
}

func checkMoney(t *testing.T, text string) {
	got, err := admission.ParseMoney(text)
	if err != nil {
		return
	}
	want, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || got < 0 || got > admission.MaxMoney || (got == 0) != (want == 0) || math.Abs(float64(got)/1e6-want) > 1e-6+want*1e-15 {
		t.Errorf("%q is read as %v dollars", text, got)
	}
}

func checkReading[T any](t *testing.T, text string, got T) {
	var want T
	if err := legacyjson.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), &want); err != nil {
		t.Fatalf("%q is accepted: %v", text, err)
	}
	ours, _ := legacyjson.Marshal(got)
	if theirs, _ := legacyjson.Marshal(want); !bytes.Equal(ours, theirs) {
		t.Errorf("%q is read as %s, and by encoding/json as %s", text, ours, theirs)
	}
}
