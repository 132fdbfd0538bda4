package hook

import (
	"fmt"
	"strings"
	"time"
)

const (
	// HostTimeout is how long [Host.Settings] tells the host to wait. The hook
	// keeps its own, much shorter, limits; this one only has to outlast an
	// approval or a pause, because Gemini CLI runs the call when it passes.
	HostTimeout = 7 * 24 * time.Hour

	// InstalledTimeout is the hook's limit under HostTimeout.
	InstalledTimeout = HostTimeout - time.Hour
)

// Name is what the hook is called in a host that names hooks.
const Name = "deadbolt"

// Args returns the arguments with which an installed hook is called.
func (h Host) Args() []string {
	return []string{"hook", string(h), "--timeout", fmt.Sprintf("%dh", InstalledTimeout/time.Hour)}
}

// Command returns the shell command by which the host calls the hook, given the
// path of the deadbolt binary. Status 2 with a reason is the one failure that
// every host takes for a denial, so the shell turns any other into it.
func (h Host) Command(binary string) string {
	command := quote(binary) + " " + strings.Join(h.Args(), " ") + " || { [ $? = 2 ] || echo 'DeadBolt denied: the hook failed.' >&2; exit 2; }"
	if h == Gemini {
		// The others can be told to block when the shell itself dies. This one
		// must outlive the signal that stops a run.
		return "trap : TERM INT HUP; " + command
	}
	return command
}

// Settings returns a whole settings file for the host, as a JSON value, that
// sends every tool call to the hook. The same binary always gives the same
// entry, which lets a host notice that it has the hook twice.
func (h Host) Settings(binary string) map[string]any {
	handler := object{"command": h.Command(binary), "timeout": int(HostTimeout.Seconds())}
	switch h {
	case Cursor:
		handler["failClosed"] = true
		return object{"version": 1, "hooks": object{h.eventName(): []object{handler}}}
	case Gemini:
		handler["name"], handler["timeout"] = Name, HostTimeout.Milliseconds()
	default:
		handler["onFailure"] = "block"
	}
	if h == Claude { // shown while the hook runs, and so for long only when a call is held
		handler["statusMessage"] = "deadbolt: if this stays, a call waits for approval in 'deadbolt pending'"
	}
	handler["type"] = "command"
	return object{"hooks": object{h.eventName(): []object{{"matcher": "*", "hooks": []object{handler}}}}}
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// AfterWord follows "hook" in the command that takes the events after a call.
const AfterWord = "after"

// AfterHooks returns, by event, the groups of hooks that tell the gate how each call
// ended. They can block nothing, so their failure is hidden from the host.
func (h Host) AfterHooks(binary string) map[string][]map[string]any {
	handler := object{"command": quote(binary) + " hook " + AfterWord + " " + string(h) + " || true", "timeout": 60}
	group := handler
	if h != Cursor {
		handler["type"] = "command"
		group = object{"matcher": "*", "hooks": []object{handler}}
	}
	if h == Gemini {
		handler["name"], handler["timeout"] = Name, 60_000
	}
	events := map[string][]object{}
	for _, event := range h.afterEvents() {
		events[event] = []object{group}
	}
	return events
}
