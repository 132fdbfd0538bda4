package layout

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/digest"
)

// PolicyFlags returns the flags that would set p. It goes by the names of the
// fields, so that it can leave no limit out.
func PolicyFlags(p admission.Policy) (flags []string) {
	for field, value := range reflect.ValueOf(p).Fields() {
		if value.IsZero() {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		name = "--" + strings.ReplaceAll(name, "_", "-")
		add := func(text string) { flags = append(flags, name+" "+admission.Printable(digest.Quote(text))) }
		switch v := reflect.Indirect(value).Interface().(type) {
		case bool:
			flags = append(flags, name)
		case map[string]admission.Money:
			name = "--price"
			for _, tool := range slices.Sorted(maps.Keys(v)) {
				add(tool + "=" + v[tool].String())
			}
		case []string:
			if name != "--deny" && name != "--ask" { // a rule may hold commas
				v = []string{strings.Join(v, ",")}
			}
			for _, item := range v {
				add(item)
			}
		default:
			add(fmt.Sprint(v))
		}
	}
	return flags
}
