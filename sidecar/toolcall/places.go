package toolcall

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// placeWords end the keys that name a place. Those before hostname are the plain
// keys, in their order of precedence.
var (
	placeWords = []string{"url", "uri", "href", "endpoint", "host", "hostname"}
	plainKeys  = placeWords[:5]
)

// placeKey is a key that names a place. Its name is empty for any other key.
type placeKey struct {
	name   string
	object int  // the number of the object that holds it
	bare   bool // the value may be a host without a scheme
	listed bool // the value is inside a list
	// unsure marks a key such as baseurl or curl, which only ends in the letters
	// of a place. It counts if its value is a URL.
	unsure bool
}

func placeKeyOf(name []byte, object int) placeKey {
	word, whole := lastWord(name, placeWords)
	if word == "" {
		return placeKey{}
	}
	return placeKey{name: string(name), object: object, bare: whole && strings.HasPrefix(word, "host"), unsure: !whole}
}

// precedes reports whether k's spelling of a host wins: an object's own keys, in
// their order, come before anything inside its members.
func (k placeKey) precedes(other placeKey) bool {
	return cmp.Or(k.object-other.object, slices.Index(plainKeys, k.name)-slices.Index(plainKeys, other.name)) < 0
}

// place is a host and where it was found.
type place struct {
	host string
	key  placeKey
}

// places holds the hosts that a call's arguments name. A call has one
// destination, so a second host leaves it in doubt.
type places struct {
	first place // under any key
	main  place // the first under a plain key in any case
	plain place // the one that an exact action names

	unknown  string // why no one host can be established
	disputed string // why two readers may take different hosts for the same field
}

func (p *places) dest() *string {
	switch {
	case p.disputed != "" || p.unknown == "" && p.first.host == "":
		return nil
	case p.unknown != "":
		return new(policy.UnknownDest)
	}
	return new(cmp.Or(p.plain.host, p.first.host))
}

func (p *places) add(key placeKey, value string) {
	value = strings.TrimSpace(value)
	host, form := hostOf(value, key.bare)
	switch {
	case form == local || key.unsure && !isURL(value):
		return
	case form == disputed:
		p.disputed = "the URL under " + quote(key.name) + " has a backslash or a control character in its host part"
		return
	case form == unknown:
		p.addUnknown(key.name)
		return
	}
	found := place{host, key}
	if conflict := p.first.meet(found); conflict != "" {
		p.unknown = conflict
	}
	if form != plain || key.listed || !scan.Resembles([]byte(key.name), plainKeys...) {
		return
	}
	if conflict := p.main.meet(found); conflict != "" {
		p.disputed = conflict
	}
	if slices.Contains(plainKeys, key.name) && (p.plain.host == "" || key.precedes(p.plain.key)) {
		p.plain = found
	}
}

// meet takes next if p is empty, and describes the conflict if their hosts differ.
func (p *place) meet(next place) string {
	if p.host == "" {
		*p = next
	}
	switch {
	case strings.EqualFold(p.host, next.host):
		return ""
	case p.key.name == next.key.name:
		return "the key " + quote(p.key.name) + " names more than one host"
	}
	return "the keys " + quote(p.key.name) + " and " + quote(next.key.name) + " name different hosts"
}

func (p *places) addUnknown(key string) {
	if p.unknown == "" {
		p.unknown = "the host under the key " + quote(key) + " cannot be established"
	}
}

// addProse takes each word of text that looks like a URL. Words end as in JavaScript.
func (p *places) addProse(key, text string) {
	isSpace := func(r rune) bool { return unicode.IsSpace(r) && r != '\u0085' || r == '\ufeff' }
	for word := range strings.FieldsFuncSeq(text, isSpace) {
		if strings.Contains(word, "://") {
			p.add(placeKey{name: key}, word)
		}
	}
}
