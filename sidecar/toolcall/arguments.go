package toolcall

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

// inspector walks a call's arguments once, and holds what they have shown.
type inspector struct {
	scan.Cursor
	proseKeys []string
	objects   int // how many have been opened

	places  places
	amounts amounts
	twins   string // why a person could not tell which value the tool will use
}

// inspect fails unless arguments are one JSON value with distinct keys.
func inspect(arguments []byte, proseKeys []string) (*inspector, error) {
	in := &inspector{proseKeys: proseKeys}
	in.Reset(arguments)
	in.value(meaning{})
	return in, in.End()
}

// meaning is what the keys above a value say of it.
type meaning struct {
	place  placeKey // of the nearest key, if it names a place
	amount string   // the nearest key that names an amount, however far above
}

func (in *inspector) value(m meaning) {
	kind := in.Peek()
	switch kind {
	case '{':
		in.object(m.amount)
	case '[':
		m.place.listed = true
		in.Elements(func() { in.value(m) })
	default:
		value := in.Value()
		if m.amount != "" {
			in.amounts.add(m.amount, value)
		}
		if m.place.name != "" && kind == '"' {
			in.places.add(m.place, scan.Text(value))
		}
	}
	// A number can be an IPv4 address, and an object a URL in parts.
	if m.place.name != "" && !m.place.unsure && (kind == '0' || kind == '{') {
		in.places.addUnknown(m.place.name)
	}
}

func (in *inspector) object(amountKey string) {
	in.objects++
	object := in.objects
	seen := map[string]bool{}
	in.Members(func(name []byte) {
		m := meaning{place: placeKeyOf(name, object), amount: amountKey}
		// Deeper down, such twins are usually data, as in an environment with
		// both http_proxy and HTTP_PROXY.
		if object == 1 {
			folded := strings.Map(scan.FoldCase, string(name))
			if seen[folded] {
				in.twins = "the key " + quote(string(name)) + " is given twice, in different case"
			}
			seen[folded] = true
		}
		_, isAmount := lastWord(name, amountWords)
		switch {
		case object == 1 && in.Peek() == '"' && slices.Contains(in.proseKeys, string(name)):
			key := string(name)
			in.places.addProse(key, scan.Text(in.Value()))
		case isAmount:
			m.amount = string(name)
			before := in.amounts
			in.value(m)
			in.amounts.requireNumber(m.amount, before)
		default:
			in.value(m)
		}
	})
}

// lastWord returns the one of words, or "", that a key ends in, whatever its case
// and separators, and also in the plural. whole is true if that is a word of the
// key, as url is of base_url and baseURL, but not of curl.
func lastWord(key []byte, words []string) (word string, whole bool) {
	var short [64]byte
	loose := scan.AppendLoose(short[:0], key)
	stem := bytes.TrimSuffix(loose, []byte("s"))
	index := slices.IndexFunc(words, func(word string) bool { return bytes.HasSuffix(stem, []byte(word)) })
	if index < 0 {
		return "", false
	}
	word = words[index]

	key, _, _ = bytes.Cut(key, []byte{0})
	runes := bytes.Runes(key)
	start := len(runes)
	for letters := len(word) + len(loose) - len(stem); letters > 0; {
		start--
		if unicode.IsLetter(runes[start]) {
			letters--
		}
	}
	if start == 0 || !unicode.IsLetter(runes[start-1]) {
		return word, true
	}
	return word, unicode.IsUpper(runes[start]) && (!unicode.IsUpper(runes[start-1]) || unicode.IsLower(runes[start+1]))
}

// quote makes a key fit for a denial. Values are never quoted: they may be secret.
func quote(key string) string { return fmt.Sprintf("%+.40q", key) }
