package acceptance_test

import (
	"os"
	"testing"
)

func TestTheReportOutlastsWhatTheJobDoesToItsFile(t *testing.T) {
	for _, script := range []string{"rm report.json", "seq 1000 >report.json", "echo >new; mv new report.json"} {
		t.Run(script, func(t *testing.T) {
			r := newRig(t)
			r.OK(r.runSh("", script)...)
			r.reported("completed")
		})
	}
}

func TestTheStatusOutlastsAClosedStderr(t *testing.T) {
	r := newRig(t)
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	read.Close()
	defer write.Close()
	cmd := r.Command(r.runSh("", "sleep 120 & exit 3")...) // the leftover makes deadbolt speak
	cmd.Stderr = write
	r.Launch(cmd).Wait().Exits(3)
}

func TestAnEmptyFlagIsNotTakenForAnAbsentOne(t *testing.T) {
	r := newRig(t)
	for _, flag := range []string{"--user", "--tool", "--cwd"} {
		r.Run("run", flag, "", "--", "echo", "ran").Exits(2).StdoutIs("").StderrHas(flag + " is empty")
	}
}

func TestARefusedResumeResumesNothing(t *testing.T) {
	r := newRig(t)
	r.sleeper("--agent job")
	r.OK("pause", "job")
	r.Run("resume", "job", "--approve", "no*tool").Exits(1).StderrHas("not a valid tool")
	if state := r.state("job"); state != "paused" {
		t.Errorf("the run is %s", state)
	}
}
