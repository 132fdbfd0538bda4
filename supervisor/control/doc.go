// Package control is what an operator's process does to runs that any process
// started, with this release or an earlier one.
//
// Begin with [List], which shows runs with their processes. [Wait] and [Logs]
// follow one run. [Kill] ends runs, and [Apply] pauses, resumes or clips one; both
// return only when the processes have followed. [Diagnose] says whether a run
// could be started on this host.
//
//	gate, err := admission.Open(ctx, admission.Options{})
//	...
//	paused := control.Apply(ctx, gate, id, gate.Pause)
//	stop, err := control.Kill(ctx, gate.Paths(), outcome.Target{ID: id})
//
// A process that may itself be part of a run asks [FindParentRun].
//
// What is missing or unreadable is never taken for proof: a tree is gone only if
// its supervisor has reported so, or the kernel has confirmed it to this process.
package control
