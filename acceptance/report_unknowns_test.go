package acceptance_test

import (
	"strings"
	"testing"
)

func TestReportTakesNothingUnreadableForFine(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"a garbled row":    `doc='{"'`,
		"a garbled report": `doc=json_set(doc, '$.outcome', 'eyI=')`, // {" in base64
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.OK("run", "--agent", "job", "--", "true")
			if _, err := r.openStore().Exec(`UPDATE runs SET ` + damage + ` WHERE id='job'`); err != nil {
				t.Fatal(err)
			}
			d, findings := reportFindings(r.World)
			if findings != "unconfirmed job" || d.Runs[0].Seconds > 3600 {
				t.Errorf("got the findings %q, and the runs %+v", findings, d.Runs)
			}
		})
	}
}

func TestReportCountsEachDenialOfAFlood(t *testing.T) {
	r := newRig(t)
	const calls = 700
	r.Write("calls", strings.Repeat(mcpCall("1", "rm", "{}")+"\n", calls))
	r.Sh("deadbolt mcp-proxy --tools read -- cat <calls >answers").Exits(0)
	if d, _ := reportFindings(r.World); d.Denied != calls || len(d.Denials) != 1 || !strings.Contains(d.Denials[0].Why, "only counted") {
		t.Errorf("got %d denied: %+v", d.Denied, d.Denials)
	}
}
