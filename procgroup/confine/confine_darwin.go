package confine

import "errors"

// Install fails unless f is empty.
func (f Filter) Install(int) error {
	if len(f.Rules) == 0 {
		return nil
	}
	return errors.New("only Linux can filter system calls")
}
