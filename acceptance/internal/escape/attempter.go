package escape

import (
	"context"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
)

// Attempter is the main function of a process that makes the [Attempt] which its
// argument describes, and prints the results.
func Attempter(args []string) int {
	var attempt Attempt
	var results []Result
	err := json.Unmarshal([]byte(args[0]), &attempt)
	if err == nil {
		results, err = attempt.Run(context.Background())
	}
	if err == nil {
		err = json.MarshalWrite(os.Stdout, results)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
