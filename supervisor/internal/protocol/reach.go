package protocol

import "github.com/deadbolt-supervisor/deadbolt/procgroup"

// Reach asks whether a confined process may connect to a host.
type Reach struct {
	// Run is whose policy counts. If it is empty, that is the run that Process is inside.
	Run     string
	Process procgroup.Identity
	Host    string
	// Protocol makes it a call to the gate. Without one it asks only whether Host is listed.
	Protocol string
	// Granted says that Host need not be listed.
	Granted bool
}

// Reached answers a [Reach]. Its zero value refuses.
type Reached struct {
	Run     string
	Allowed bool
	Why     string // not
	Over    bool   // the run has ended
}
