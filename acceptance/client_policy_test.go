package acceptance_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// The clients refuse a field that is not in their list, so a new one must be added there.
func TestClientsKnowEveryPolicyField(t *testing.T) {
	t.Parallel()
	var names []string
	for field := range reflect.TypeFor[policy.Policy]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	want := `POLICY_FIELDS = "` + strings.Join(names, " ") + `"`
	for _, file := range []string{"node/deadbolt_client.js", "python/deadbolt_client/__init__.py"} {
		source, err := os.ReadFile(harness.Source(t, "sidecar", file))
		if err != nil || !strings.Contains(string(source), want) {
			t.Errorf("%s lacks %s (%v)", file, want, err)
		}
	}
}
