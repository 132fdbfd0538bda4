package layout

import (
	"slices"
	"testing"
)

func TestTabulatePadsTheLastRowToo(t *testing.T) {
	got, want := tabulate([]string{"TOOL\tCALL", "touch\t"}), []string{"TOOL   CALL", "touch  "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
