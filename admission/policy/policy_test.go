package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

func ExamplePolicy_Validate() {
	p := policy.Policy{Tools: []string{"read", "write_file"}, Irreversible: []string{"Write-File"}}
	fmt.Println(p.Validate())
	// Output: the irreversible tool "Write-File" is not among the allowed tools; the nearest is "write_file"
}

func ExamplePolicy_Add() {
	file := policy.Policy{Tools: []string{"*"}, Irreversible: []string{"deploy"}, Prices: map[string]policy.Money{"a": 1, "b": 1}}
	flags := policy.Policy{Tools: []string{"rm", "deploy"}, Irreversible: []string{"rm"}, Prices: map[string]policy.Money{"b": policy.Dollar}}
	sum := file.Add(flags)
	fmt.Println(sum.Tools, sum.Irreversible, sum.Prices)
	// Output: [rm deploy] [rm deploy] map[a:0.000001 b:1]
}

func TestPatterns(t *testing.T) {
	for _, good := range []string{"*", "fs.*", "Create Share", "Create *", "Get (v2)", "搜索", "می\u200cخواهم", "what's new", strings.Repeat("é", 128)} {
		if err := policy.CheckPattern(good); err != nil {
			t.Errorf("%q is refused: %v", good, err)
		}
	}
	for _, bad := range []string{
		"", "**", "a*b", "-WebFetch", "!rm", "a,b", "Bash|Edit", "Bash(git push)", `"read"`, "“read”", "[read]", " a", "a ", "a\n",
		"a\u202e", "a\u00a0b", "\xff", strings.Repeat("x", 129),
	} {
		if err := policy.CheckPattern(bad); !errors.Is(err, policy.ErrMalformedItem) {
			t.Errorf("%q gives %v, want a malformed item", bad, err)
		}
	}
}

func TestAPriceBindsEachWordOfItsName(t *testing.T) {
	p := policy.Policy{Prices: map[string]policy.Money{"a b": 1, "c d": 0}}
	for tool, want := range map[string]bool{"a b": true, "b": true, "c d": true, "c": false, "ab": false} {
		if _, priced := p.Price(tool); priced != want {
			t.Errorf("%q: priced is %t", tool, priced)
		}
	}
}

func TestMakingAToolFreeWidens(t *testing.T) {
	free := policy.Policy{Prices: map[string]policy.Money{"pay": 0}}
	if got := (policy.Policy{}).Widened(free); got != "prices" {
		t.Errorf("a new price of 0 widens %q, want the prices", got)
	}
}
