package places

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// KeepNPMSettings returns variables that point npm to a copy of ~/.npmrc in temp, without its
// secrets, if the file is hidden for those. npm passes over a file that it cannot read, and
// would ask the public registry for private packages and forget ignore-scripts.
func (j Job) KeepNPMSettings(spec *confine.Spec, temp string) (variables []string, err error) {
	original := Resolve(filepath.Join(j.Getenv("HOME"), ".npmrc"))
	unwanted := func(p confine.Place) bool { return p.Named && p.Access == confine.Hidden && p.Covers(original) }
	if spec.Access(original) != confine.Hidden || slices.ContainsFunc(spec.Places, unwanted) ||
		j.Getenv("npm_config_userconfig")+j.Getenv("NPM_CONFIG_USERCONFIG") != "" {
		return nil, nil
	}
	// Comments go too, as old tokens are kept in them.
	secrets := regexp.MustCompile(`(?m)^[\s\x{feff}]*(?:[#;]|//|key\b|otp\b).*|^.*(?:_auth|_password).*|[ \t][#;].*`)
	text := secrets.ReplaceAllString(readSmall(original), "")
	text = regexp.MustCompile(`://.*@`).ReplaceAllString(text, "://")
	copied := filepath.Join(temp, ".npmrc")
	return []string{"npm_config_userconfig=" + copied}, os.WriteFile(copied, []byte(text), 0o600)
}
