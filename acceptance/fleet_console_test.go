//go:build interop && linux

package acceptance_test

import (
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/browser"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/fleet"
	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
)

func TestInteropConsoleOnPostgreSQLWithTwoHosts(t *testing.T) {
	awaitBrowser(t)
	server := fleet.NewServer(t)
	ant, bee := fleet.Apart(t, "ant", server.URL()), fleet.Join(harness.New(t), "bee", server.URL())
	far := fleetRun(ant, "far", `deadbolt admit send --cost 0.25 && echo sent; sleep 171`, "--irreversible", "send", "--approval-wait", "10m")
	fleetRun(bee, "near", "sleep 171")
	page := browser.Start(t, bee).NewPage().Go(startConsole(t, bee).link)
	page.Shows(`[data-run="near"] .last`, "MiB")
	page.Shows(`[data-run="far"] .origin`, "ant")
	page.Click(".approve")
	far.Await("sent")
	page.Shows(`[data-run="far"] .spend`, "$0.25")
	page.Click(`[data-run="far"] .kill`)
	page.Click("#confirm-yes")
	page.Shows("#results .done", "Killed far.")
	far.Wait().Exits(137)

	page.Click("#to-history")
	page.Shows("#totals", "Runs2")
	page.Click("#search")
	page.Type("FA")
	page.Until(`report.hidden`)
	page.Click("#past .name")
	page.Shows(".facts", "far on ant")
	page.Shows(".steps", "approved")
	page.Click(".log summary")
	page.Shows(".log", "ran on host ant")
}
