package procgroup

import "time"

// Guard is going away.
type Guard = Heir

// CanGuard is going away.
func CanGuard() bool { return CanInherit() }

// NewGuard is going away.
func NewGuard(c Containment) (Heir, error) { return NewHeir(c) }

// Prepare is going away.
func Prepare() {}

// CPU is going away.
func (p Process) CPU() time.Duration { d, _ := p.CPUTime(); return d }

// IO is going away.
func (p Process) IO() IO { d, _ := p.IOCounts(); return d }

// Memory is going away.
func (p Process) Memory() uint64 { d, _ := p.ResidentSize(); return d }
