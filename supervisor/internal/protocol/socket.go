package protocol

import (
	"time"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A supervisor's control socket takes one request per connection. Only its own
// user, the command's user and root can open it.
const (
	MaxMessage = 4 << 20
	// Timeout bounds each step that involves no waiting for the tree.
	Timeout = 10 * time.Second
)

// A Request has one of its operations set.
type Request struct {
	// Stop and Sync are acknowledged at once, and answered when done. Sync asks
	// the supervisor to look at the gate now, and bring the tree into line.
	Stop *Ending
	Sync bool

	// The rest is for the processes inside the run.
	Who          bool
	Hold         bool // until the connection closes
	Claim        *admission.Claim
	End          *admission.Ending // of Run
	Kill         *outcome.Target
	Pause        bool // Run
	Pending      bool // under Run
	Run          string
	ApprovalWait time.Duration // with Claim
}

type Reply struct {
	Err       *Error
	Report    *outcome.Report
	Enclosure *Enclosure // nil if the caller is not inside the run
	Claimed   admission.Claimed
	Stop      outcome.Stop
	Held      bool
	Pending   []admission.InboxRequest
}

// Enclosure is a run that the caller is inside. See control.Enclosure.
type Enclosure struct {
	Run, Socket string
	Store       admission.Paths
	StoreKey    string
	Shared      bool
}
