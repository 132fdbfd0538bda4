package policy

// UnknownDest is the destination of a call that reaches a place whose host
// cannot be established. It is no host name, so only "*" on a list matches it.
const UnknownDest = "(unknown)"

// Call is one thing that a run asks to do. It carries no authority, and its
// zero value is denied.
type Call struct {
	// ID is shared by all the records of the call. If empty, the gate makes one.
	ID   string
	Run  string
	Tool string
	// Dest is where the call reaches. Nil is nowhere, which differs from "".
	Dest *string
	// Cost is what the caller states, and is charged if the call is allowed. A
	// higher price of the tool wins.
	Cost Money
	// Guess is an amount found in the arguments, which may not be money at all.
	// It counts like Cost under a spend cap, unless the tool's price is 0.
	Guess Money
	// Arguments are JSON. They are looked at only if the call needs an approval,
	// and never enter the evidence.
	Arguments []byte
	// Action makes this an exact call, which always needs a grant. It takes the
	// place of Run, Tool and Arguments, and of any Dest but UnknownDest.
	Action *Action
	// MCP marks a call that must be denied unless the run lists its own tools.
	MCP bool
	// Unread says which parts of the call could not be read.
	Unread Unread
}

// Unread holds, for each part of a call that could not be read, the reason. The
// call is denied only if a limit depends on that part. A reason is shown to the
// caller and kept as evidence, so it may name a key but must quote no value.
type Unread struct {
	// Call always denies.
	Call string `json:"call,omitzero"`
	// Dest denies under a list of destinations that lacks "*".
	Dest string `json:"dest,omitzero"`
	// Cost denies wherever a Guess would count.
	Cost string `json:"cost,omitzero"`
	// Arguments keeps the call out of the inbox, as nobody could review it.
	Arguments string `json:"arguments,omitzero"`
}
