package policy

// UnknownDest is the destination of a call that reaches a place whose host
// cannot be established. It is no host name, so only "*" on a list matches it.
const UnknownDest = "(unknown)"

// Kind says what brought a call to the gate. Only a tool call is subject to the
// limits that name tools, is priced, and counts against MaxCalls. A call of any
// kind needs a run that is live and not paused, and is charged its Cost.
type Kind string

// The kinds. The last three come only from a program that holds the gate, such
// as a run's supervisor: no request over HTTP can name one.
const (
	ToolCall Kind = ""
	// Start is a program's start. The gate makes Tool and Arguments from Program and Dir.
	Start Kind = "start"
	// ModelRequest has the model as its Tool. No list of destinations applies to it.
	ModelRequest Kind = "model"
	// Connection has the protocol as its Tool. Under a list of destinations, its Dest must be on it.
	Connection Kind = "connection"
)

// Call is one thing that a run asks to do. It carries no authority, and its
// zero value is denied.
type Call struct {
	// ID is shared by all the records of the call. If empty, the gate makes one.
	ID   string
	Run  string
	Kind Kind
	Tool string
	// Alias is a second name of the tool. A limit that names either applies.
	Alias string
	// AdmittedAs is the run, this one or an ancestor, as which the call has been admitted
	// before, under Alias. From there up it is not counted, charged or approved again.
	// Like Alias, it comes only from a program that holds the gate.
	AdmittedAs string
	// Ref is the caller's own name for the call, by which its result finds it. It is never stored.
	Ref string
	// Program is what a Start runs.
	Program *Program
	// Dir is the absolute path of the folder in which the call is made, if known.
	Dir string
	// Dest is where the call reaches. Nil is nowhere, which differs from "".
	Dest *string
	// Cost is what the caller states, and is charged if the call is allowed. A
	// higher price of the tool wins.
	Cost Money
	// Guess is an amount found in the arguments, which may not be money at all.
	// It counts like Cost under a spend cap, unless the tool's price is 0.
	Guess Money
	// Arguments are JSON. They are stored only for an approval and under
	// [Policy.Record], and never enter the evidence.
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
