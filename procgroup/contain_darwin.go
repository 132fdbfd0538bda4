package procgroup

import (
	"errors"
	"syscall"
)

const waitAll = 0

var errNeedsLinux = errors.New("it needs Linux")

func canSubreap() error                       { return errNeedsLinux }
func becomeSubreaper() error                  { return errNeedsLinux }
func hasChild(int) bool                       { return false }
func childPIDs() ([]int, error)               { return nil, errNeedsLinux }
func ownCgroup() (string, error)              { return "", errNeedsLinux }
func cgroupParent() (string, error)           { return "", errNeedsLinux }
func createCgroup(string) (cgroup, error)     { return "", errNeedsLinux }
func startInCgroup(*syscall.SysProcAttr, int) {}
func checkDelegated() error                   { return errNeedsLinux }
