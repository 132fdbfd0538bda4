package confine

import (
	"errors"
	"syscall"
)

// Available fails, as macOS has no Landlock.
func Available() (abi int, err error) {
	return 0, errors.New("macOS has neither Landlock nor seccomp: use Linux 6.12 or later")
}

// Enter fails as [Available] does.
func (*Spec) Enter(filter Filter) (Filter, error) {
	_, err := Available()
	return filter, err
}

// AsJob fails as [Available] does.
func AsJob(*syscall.Credential, func() error) error {
	_, err := Available()
	return err
}

// Inside is false.
func Inside() bool { return false }
