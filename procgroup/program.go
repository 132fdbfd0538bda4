package procgroup

// A Program is what a process is running. What cannot be read is left empty.
type Program struct {
	File string // the executable, with its links resolved where the system does so
	Args []string
	Env  []string // as it was at the start; nil only if unknown
	Dir  string
}

// Program returns what the process is running now.
func (id Identity) Program() Program { return programOf(id.PID) }

// Arrivals finds the host's new processes, cheaply enough to be asked many times
// a second. The zero value is ready, and begins with the processes younger than this one.
type Arrivals struct{ arrivals }

// Next returns the processes that have begun since the last call, and whose
// arguments are wanted. One that executes another program later is found again
// when that starts a thread. Any process may be returned more than once.
func (a *Arrivals) Next(wanted func(args []string) bool) []Identity { return a.next(wanted) }
