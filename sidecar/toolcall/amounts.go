package toolcall

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/toolcall/scan"
)

var amountWords = []string{"amount", "usd", "cost"}

// amounts adds up all that stands below the keys which name an amount.
type amounts struct {
	sum     policy.Money
	unknown string // why the sum is not the whole cost

	numbers, words int // how many values of each kind have been seen
}

// add takes a value that is neither an object nor a list. Text with a digit in it
// is meant as a number, however badly it is spelled.
func (a *amounts) add(key string, value jsontext.Value) {
	text := strings.TrimSpace(scan.Text(value))
	if value.Kind() == '0' {
		text = string(value)
	}
	if text == "" {
		return
	}
	if !strings.ContainsAny(text, digits) && !scan.Resembles([]byte(strings.TrimPrefix(text, "+")), "inf", "infinity", "nan") {
		a.words++
		return
	}
	a.numbers++
	amount, err := policy.ParseMoney(text)
	if err != nil || a.sum+amount > policy.MaxMoney {
		a.addUnknown(key)
		return
	}
	a.sum += amount
}

// requireNumber follows a key's whole value. A word beside a number is a label,
// such as a currency. By itself it is an amount that cannot be read, such as "all".
func (a *amounts) requireNumber(key string, before amounts) {
	if a.words > before.words && a.numbers == before.numbers {
		a.addUnknown(key)
	}
}

func (a *amounts) addUnknown(key string) {
	if a.unknown == "" {
		a.unknown = "the key " + quote(key) + " holds no amount of dollars that can be charged"
	}
}
