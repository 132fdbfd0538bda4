package digest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

// Limits returns the run's limits as the flags that would set them.
func (s Binding) Limits() (flags []string) {
	duration := func(flag string, d time.Duration) {
		flags = append(flags, flag+" "+strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String()))
	}
	if !s.Deadline.IsZero() {
		duration("--deadline", s.Deadline.Sub(s.Began).Round(time.Second))
	}
	limits := s.Tree
	if limits.IdleSeconds > 0 {
		duration("--idle-timeout", time.Duration(math.Round(limits.IdleSeconds*1000))*time.Millisecond)
	}
	if limits.MaxMemory > 0 {
		flags = append(flags, "--max-memory "+exactSize(limits.MaxMemory))
	}
	if limits.MaxProcesses > 0 {
		flags = append(flags, fmt.Sprint("--max-processes ", limits.MaxProcesses))
	}
	confined := limits.Confined
	if confined {
		flags = append(flags, "--confine")
	}
	for i, p := range s.Policies {
		if confined { // which sets it
			p.Policy.OfflineTools = nil
		}
		if p.Policy.CommandCheck == policy.CheckKernel { // which needs no flag
			p.Policy.CommandCheck = ""
		}
		own := PolicyFlags(p.Policy)
		if i > 0 && len(own) > 0 {
			flags = append(flags, "and from "+cmp.Or(p.Name, p.Run)+":")
		}
		flags = append(flags, own...)
	}
	if flags == nil {
		return []string{"none"}
	}
	return flags
}

// exactSize writes a size in the largest unit that loses nothing.
func exactSize(bytes int64) string {
	unit := 0
	for ; bytes%1024 == 0 && unit < 4; unit++ {
		bytes /= 1024
	}
	return fmt.Sprint(bytes, []string{"", "K", "M", "G", "T"}[unit])
}

// PolicyFlags returns the flags that would set p. It goes by the names of the
// fields, so that it can leave no limit out.
func PolicyFlags(p admission.Policy) (flags []string) {
	for field, value := range reflect.ValueOf(p).Fields() {
		if value.IsZero() {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		name = "--" + strings.ReplaceAll(name, "_", "-")
		add := func(text string) { flags = append(flags, name+" "+admission.Printable(Quote(text))) }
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
