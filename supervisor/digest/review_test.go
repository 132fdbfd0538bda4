package digest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

func TestReviewShowsAllOfACallReadably(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ tool, arguments, summary, fields string }{
		{"Bash", `{"command":"cd x\n\tmake \u202e","timeout":5}`, "cd x (and 1 more line)",
			"timeout value 5; command command cd x|\tmake \\u202e"},
		{"git", `{"command":["git","commit","-m","a b"],"dir":"/w"}`, "git commit -m 'a b'",
			"dir value /w; command command git commit -m 'a b'"},
		{"Write", `{"content":"a\nb\n","file_path":"/x"}`, "/x", "file_path value /x; content text a|b|"},
		{"Edit", `{"file_path":"/x","new_string":"a\nB\nc\nd","old_string":"a\nb\nc"}`, "/x",
			"file_path value /x; old_string → new_string diff  a|-b|+B| c|+d"},
		{"edit_file", `{"edits":[{"newText":"","oldText":"a"}],"path":"p"}`, "p", "path value p; edits[0].oldText → newText diff -a"},
		{"apply_patch", `{"command":"*** Begin Patch\n*** Add File: n\n+x"}`, "n", "command diff *** Begin Patch|*** Add File: n|+x"},
		{"send", `{"a":"1","a.b":"","b":1,"c":{"d":" x","e":{}},"f":[1,"x"]}`, `a=1 a.b="" b=1 c={"d":" x","e":{}} f=[1,"x"]`,
			`a value "1"; "a.b" value ""; b value 1; c.d value " x"; c.e value {}; f value [1,"x"]`},
		{"send", `{"command":["a",1],"new_string":"x","old_string":7}`, "a ''", `command value ["a",1]; new_string value x; old_string value 7`},
		{"send", `"plain"`, `"plain"`, "arguments value plain"},
	} {
		review := digest.ReviewOf(admission.InboxRequest{Tool: c.tool, Arguments: []byte(c.arguments), ArgumentsSize: len(c.arguments)})
		var fields []string
		for _, f := range review.Fields {
			fields = append(fields, fmt.Sprint(f.Name, " ", f.Form, " ", strings.Join(f.Lines, "|")))
		}
		if got := strings.Join(fields, "; "); got != c.fields || review.Summary != c.summary {
			t.Errorf("%s:\n got %q, %q\nwant %q, %q", c.arguments, review.Summary, got, c.summary, c.fields)
		}
	}
}

func TestReviewOfAHostileCallStaysSmall(t *testing.T) {
	t.Parallel()
	for _, arguments := range []string{
		strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000),
		`{"` + strings.Repeat("k", 30_000) + `":[` + strings.Repeat("{},", 40) + `{}]}`,
		`{"new_string":"` + strings.Repeat(`a\n`, 10_000) + `","old_string":"` + strings.Repeat(`b\n`, 10_000) + `"}`,
	} {
		review := digest.ReviewOf(admission.InboxRequest{Tool: "send", Arguments: []byte(arguments), ArgumentsSize: len(arguments)})
		if size := len(fmt.Sprint(review)); size > 2*len(arguments) || size < len(arguments)/2 {
			t.Errorf("%.20s: %d bytes became %d", arguments, len(arguments), size)
		}
	}
}
