package launch

import "os"

const descriptorDir = "/dev/fd"

func executable() (string, error) { return os.Executable() }

// setProcessName does nothing: macOS takes the name from the executable, and
// only argv[0] can differ.
func setProcessName(string) {}
