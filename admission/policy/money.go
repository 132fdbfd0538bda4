package policy

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/internal/text"
)

// Money is an amount in millionths of a dollar. In JSON it is a number of
// dollars.
type Money int64

const (
	// Dollar is one dollar.
	Dollar Money = 1_000_000
	// MaxMoney is the largest amount, cap or total. Two of them can be added.
	MaxMoney = 1_000_000_000_000 * Dollar
)

// ParseMoney reads a number of dollars, such as 2, 0.25 or 1e-3. It rounds to
// the nearest millionth, except that something never becomes nothing.
func ParseMoney(s string) (Money, error) {
	s = strings.TrimSpace(s)
	dollars, err := strconv.ParseFloat(s, 64)
	if err != nil || strings.Trim(s, "0123456789.eE+-") != "" || dollars < 0 || dollars > float64(MaxMoney/Dollar) {
		return 0, badRequest("%q is not an amount; give a number of dollars from 0 to %v, such as 2.50", text.Shorten(s, 40), MaxMoney)
	}
	whole, fraction := math.Modf(dollars)
	m := Money(whole)*Dollar + Money(math.Round(fraction*float64(Dollar)))
	if m == 0 && dollars > 0 {
		m = 1
	}
	return m, nil
}

// String returns the dollars with no sign or trailing zeros: 2, 1.5, 0.000001.
func (m Money) String() string {
	sign, size := "", uint64(m)
	if m < 0 {
		sign, size = "-", -size
	}
	s := fmt.Sprintf("%s%d.%06d", sign, size/uint64(Dollar), size%uint64(Dollar))
	return strings.TrimSuffix(strings.TrimRight(s, "0"), ".")
}

// MarshalJSON writes a number of dollars.
func (m Money) MarshalJSON() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalJSON reads a number of dollars, as [ParseMoney] does.
func (m *Money) UnmarshalJSON(data []byte) (err error) {
	*m, err = ParseMoney(string(data))
	return err
}

// Check returns bad_request if m is negative or above MaxMoney. what names m.
func (m Money) Check(what string) error {
	if m < 0 || m > MaxMoney {
		return badRequest("the %s %v is out of range; give 0 to %v dollars", what, m, MaxMoney)
	}
	return nil
}
