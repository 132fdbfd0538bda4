package cleanup

import (
	"io/fs"
	"os"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/protocol"
	"github.com/deadbolt-supervisor/deadbolt/supervisor/outcome"
)

// Review adds to the report of a confined job what it was allowed, and which files
// that run outside it have changed. The job must be gone.
func Review(p *protocol.Plan, report *outcome.Report) {
	spec := p.Confinement()
	if spec == nil || report.StartedAt.IsZero() {
		return
	}
	allowed := &outcome.Confinement{}
	for _, place := range spec.Places {
		switch {
		case place.Access == confine.Hidden:
			allowed.Hidden = append(allowed.Hidden, place.Path)
		case place.Access == confine.Writable && (place.Named || !strings.HasPrefix(place.Path, "/dev/")):
			allowed.Writable = append(allowed.Writable, place.Path)
		}
	}
	report.Confinement = allowed
	protocol.AddError(report, "the files that run outside the job were not checked", confine.AsJob(p.Exec.User, func() error {
		report.Changed = p.Watch.Changed()
		return nil
	}))
}

// removeTemp removes a confined job's temporary folder, with any that the job made read-only.
func removeTemp(p *protocol.Plan) error {
	if p.Temp == "" {
		return nil
	}
	return confine.AsJob(p.Exec.User, func() error {
		if os.RemoveAll(p.Temp) == nil {
			return nil
		}
		info, err := os.Lstat(p.Temp)
		if err != nil || !info.IsDir() {
			return err
		}
		_ = os.Chmod(p.Temp, 0o700) // the second removal reports what is still in the way
		root, err := os.OpenRoot(p.Temp)
		if err != nil {
			return err
		}
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		return os.RemoveAll(p.Temp)
	})
}
