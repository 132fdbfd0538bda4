package protocol

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/procgroup/launch"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/starts"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// A supervisor's control socket takes one request per connection.
//
// The two ends may be different releases, as a job outlives an upgrade. So a
// member of a [Request] or a [Reply] keeps its name and meaning for good.
const (
	// Version is sent with every request and reply. Version 0 sent none, and its
	// supervisors ignore the members that they do not know.
	Version    = 1
	MaxMessage = 4 << 20
	// Timeout bounds each step that involves no waiting for the tree.
	Timeout = 10 * time.Second
)

// A Request has one of its operations set.
type Request struct {
	Version int

	// Stop and Sync are acknowledged at once, and answered when done. Sync asks
	// the supervisor to look at the gate now, and bring the tree into line.
	Stop *Ending
	Sync bool
	// Await is answered with the report, once the tree has been stopped.
	Await bool
	// Probe is answered after a health check, whose result goes to the store.
	Probe bool `json:",omitzero"`

	// The rest is for the processes inside the run.
	Who          bool
	Hold         bool     // until the connection closes
	Spare        bool     `json:",omitzero"` // the caller's OnStop, likewise
	Hook         string   `json:",omitzero"` // that agent has loaded the hook
	Serves       []string `json:",omitzero"` // the caller is an MCP proxy with these tools
	Heard        bool     `json:",omitzero"` // has the caller's agent said so?
	Watching     bool     `json:",omitzero"` // the caller looks for ungated agents below itself
	Claim        *admission.Claim
	Meter        *MeterRequest     `json:",omitzero"`
	End          *admission.Ending // of Run
	Kill         *outcome.Target
	Pause        bool // Run
	Pending      bool // under Run
	Run          string
	ApprovalWait time.Duration // with Claim
	Reach        *Reach        `json:",omitzero"`
	// Confine says what confines the caller's descendants, besides all that confines itself.
	Confine *confine.Spec `json:",omitzero"`
	// Start is answered once it is decided, and before that if it has to wait.
	Start  *starts.Start `json:",omitzero"`
	Reread bool          `json:",omitzero"` // the rules
	// Progress is that of Run, and FailOn asks whether Run has met those conditions.
	Progress *outcome.Progress `json:",omitzero"`
	FailOn   *FailOn           `json:",omitzero"`
}

// A Reply answers a [Request].
type Reply struct {
	Version int
	Err     *Error
	Report  *outcome.Report
	Parent  *ParentRun `json:"Enclosure"` // nil if the caller is not inside the run
	Claimed admission.Claimed
	Meter   MeterReply `json:",omitzero"`
	Reached Reached    `json:",omitzero"`
	Stop    outcome.Stop
	Serves  bool // the supervisor answers the system calls of the caller's tree
	Heard   bool `json:",omitzero"`
	Held    bool
	Failure string `json:",omitzero"` // the condition of FailOn that is met
	Waiting string // why a Start does
	Pending []admission.InboxRequest
}

// ParentRun is the run that the caller is inside. See control.ParentRun.
type ParentRun struct {
	ID            string `json:"Run"`
	Socket        string
	Store         admission.Paths
	StoreKey      string
	Shared        bool
	Metered       bool
	StartsChecked bool
}

// DecodeRequest refuses a request that it does not wholly understand, since what
// it would ignore may be a limit. A stop is always taken.
func DecodeRequest(line jsontext.Value) (req Request, err error) {
	err = launch.Decode(line, &req, json.RejectUnknownMembers(true))
	if err == nil && req.Version > Version {
		err = fmt.Errorf("it has version %d, and the supervisor version %d", req.Version, Version)
	}
	if err == nil {
		return req, nil
	}
	var lenient struct{ Stop *Ending }
	_ = launch.Decode(line, &lenient) // as much as can be read will do
	if lenient.Stop != nil {
		return Request{Stop: lenient.Stop}, nil
	}
	return Request{}, fmt.Errorf("the run's supervisor does not understand the request, and may be an older deadbolt: %w", err)
}
