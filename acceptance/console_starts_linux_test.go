//go:build interop

package acceptance_test

import "testing"

func TestInteropConsoleApprovesAProgramsStart(t *testing.T) {
	w, _, page := openConsole(t)
	job := w.Start("run", "--name", "nightly", "--ask", "touch", "--", "sh", "-c", "touch 'two words'")
	page.Shows(".request h3", "touch for nightly")
	page.Shows(".request .command", "touch 'two words'")
	page.Shows(".request .value dt", "dir")
	page.Click(".approve")
	job.Wait().Exits(0).Check(w.Exists("two words"), "the approved program did not run")
}
