package layout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// sitting is a person at a desk, on a clock of its own.
type sitting struct {
	desk
	requests []Pending
	answers  []string
	now      time.Time
}

func (s *sitting) List() ([]Pending, error) { return slices.Clone(s.requests), nil }

func (s *sitting) Answer(r Pending, approve bool) string {
	s.answers = append(s.answers, fmt.Sprint(r.ID, " ", approve))
	s.requests = slices.DeleteFunc(s.requests, func(p Pending) bool { return p.ID == r.ID })
	return ""
}

func (s *sitting) draw() {
	s.update(slices.Clone(s.requests))
	s.lines(80, 24, s.now)
	s.drawn(s.now)
}

func (s *sitting) key(after time.Duration, text string) {
	s.now = s.now.Add(after)
	s.press(keystroke{text, s.now})
	s.draw()
}

func TestAKeyAnswersOnlyWhatWasShown(t *testing.T) {
	const read, quick = 2 * time.Second, 100 * time.Millisecond
	for name, test := range map[string]struct {
		do   func(*sitting)
		want string
	}{
		"each in turn": {func(s *sitting) { s.key(read, "y"); s.key(read, "n") }, "a true,b false"},
		"a double tap": {func(s *sitting) { s.key(read, "y"); s.key(quick, "y") }, "a true"},
		"typed ahead":  {func(s *sitting) { s.key(-read, "y"); s.key(read, "y") }, ""},
		"a paste":      {func(s *sitting) { s.key(read, "yy") }, ""},
		"a skip":       {func(s *sitting) { s.key(read, "s"); s.key(quick, "y"); s.key(read, "y") }, "b true"},
		"a key held down": {func(s *sitting) {
			s.key(read, "y")
			s.key(660*time.Millisecond, "y")
			for range 100 {
				s.key(quick, "y")
			}
		}, "a true"},
		"as another answers it": {func(s *sitting) {
			s.now, s.requests = s.now.Add(read), s.requests[1:]
			s.draw()
			s.key(quick, "y")
		}, ""},
		"a long one, unread": {func(s *sitting) { s.key(0, "s"); s.key(0, "s"); s.key(read, "y") }, ""},
		"a long one, read":   {func(s *sitting) { s.key(0, "s"); s.key(0, "s"); s.key(read, " "); s.key(read, "y") }, "long true"},
	} {
		s := &sitting{now: time.Unix(1e9, 0)}
		s.inbox = s
		for _, id := range []string{"a", "b", "long"} {
			s.requests = append(s.requests, Pending{InboxRequest: admission.InboxRequest{ID: id, State: admission.Pending}})
		}
		s.requests[2].Arguments = []byte(`{"command":"` + strings.Repeat(`echo\n`, 24) + `"}`)
		s.draw()
		test.do(s)
		if got := strings.Join(s.answers, ","); got != test.want {
			t.Errorf("%s: got the answers %q, want %q", name, got, test.want)
		}
	}
}

func TestANarrowListShowsTheEndOfAHost(t *testing.T) {
	host := "docs.trusted.test.elsewhere.example"
	r := Pending{InboxRequest: admission.InboxRequest{Tool: "WebFetch", Dest: &host, Arguments: []byte(`{"url":"https://` + host + `/a"}`)}}
	for room, want := range map[int]string{25: "to ….elsewhere.example:…", 80: "https://" + host + "/a"} {
		if got := ellipsis(callOf(r, room), room); got != want {
			t.Errorf("in %d columns: got %q, want %q", room, got, want)
		}
	}
}

func TestMarkdownKeepsTextAsText(t *testing.T) {
	for text, want := range map[string]string{
		"had 2 calls denied (it's 1.5),": "had 2 calls denied (it's 1.5),",
		"[x](http://a.test) <b>":         "`[x](http://a.test)` `<b>`",
		"@all #1 www.a.test a.test $5":   "`@all` `#1` `www.a.test` `a.test` `$5`",
		"a|b `c` *d*\n# e":               "`a\\u007cb` `\\u0060c\\u0060` `*d*\\u000a#` e",
	} {
		if got := markdown(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
