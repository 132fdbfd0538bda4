package main

import (
	"reflect"
	"testing"

	"github.com/spf13/pflag"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// A field with no flag could be set neither by a command nor by a job file.
func TestEveryPolicyFieldHasAFlag(t *testing.T) {
	withoutFlag := map[string]bool{"CommandCheck": true} // each command has its own flag for it

	var p policy.Policy
	flags := pflag.NewFlagSet("policy", pflag.ContinueOnError)
	addPolicyFlags(flags, &p)
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, sample := range []string{"1", "read=1", "1s"} {
			if flag.Value.Set(sample) == nil {
				return
			}
		}
		t.Errorf("--%s takes none of this test's samples; add one", flag.Name)
	})

	fields := reflect.ValueOf(p)
	for i := range fields.NumField() {
		name := fields.Type().Field(i).Name
		set := !fields.Field(i).IsZero()
		if set == withoutFlag[name] {
			t.Errorf("Policy.%s: set by a flag is %t, want %t; change addPolicyFlags or withoutFlag", name, set, !set)
		}
	}
}
