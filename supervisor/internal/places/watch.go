package places

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/deadbolt-supervisor/deadbolt/procgroup/confine"
)

// What other programs run unasked: in a project, in a git folder and in a home.
const (
	projectFiles = `.envrc .mcp.json .claude/settings.json .claude/settings.local.json .claude/hooks .codex/config.toml .codex/hooks.json
		.codex/rules .gemini/settings.json .gemini/.env .cursor/hooks.json .cursor/mcp.json .vscode/settings.json .vscode/tasks.json
		.pre-commit-config.yaml lefthook.yml .husky`
	gitFiles  = `config config.worktree commondir hooks/* worktrees/*/config.worktree`
	homeFiles = `.profile .bashrc .bash_profile .bash_login .bash_logout .zshenv .zprofile .zshrc .zlogin .gitconfig .npmrc .claude.json
		bin .local/bin .config/git .config/fish .config/systemd .config/autostart .config/environment.d`
)

const (
	largestRead  = 4 << 20
	mostInFolder = 100_000
	mostReported = 100
	unknown      = "unknown" // a stamp that equals none, not even itself
)

// A Watch notices changes to the files that a job can write and that would later run
// outside it. Landlock cannot protect them, as they lie inside writable folders.
type Watch struct {
	// Projects are folders that may be, or directly hold, git repositories.
	Projects []string
	Files    []string
	// Before holds a stamp of each such file, as it was at the launch.
	Before map[string]string
}

// Watch stamps those of the files that spec lets the job write, and the usual ones
// of its projects and its home.
func (j Job) Watch(spec *confine.Spec, files ...string) *Watch {
	w := &Watch{}
	for _, path := range append([]string{cmp.Or(j.Dir, ".")}, j.Write...) {
		path, _ = existing(path) // Spec has seen to the error
		if spec.Access(path) == confine.Writable {
			w.Projects = append(w.Projects, path)
		}
	}
	for name := range strings.FieldsSeq(homeFiles) {
		files = append(files, filepath.Join(j.Getenv("HOME"), name))
	}
	for _, dir := range w.Projects {
		if common := commonGitFolder(dir); common != "" {
			w.Projects = append(w.Projects, common)
		}
	}
	folders := map[string]string{} // most of the files share a few, and are no links
	for _, given := range files {
		path, err := filepath.Abs(given)
		if given == "" || err != nil {
			continue
		}
		folder := filepath.Dir(path)
		if folders[folder] == "" {
			folders[folder] = Resolve(folder)
		}
		end := filepath.Join(folders[folder], filepath.Base(path))
		if _, err := os.Readlink(end); err == nil {
			end = Resolve(end)
		}
		if spec.Access(end) == confine.Writable || spec.Access(folders[folder]) == confine.Writable {
			w.Files = append(w.Files, path)
		}
	}
	w.Before = w.stamps()
	return w
}

// Changed lists the files that have been made, changed or removed since the launch.
// Call it with the job's rights. A nil watch has none.
func (w *Watch) Changed() (paths []string) {
	if w == nil {
		return nil
	}
	now := w.stamps()
	all := maps.Clone(now)
	maps.Copy(all, w.Before)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if now[path] != w.Before[path] || now[path] == unknown {
			paths = append(paths, path)
		}
	}
	if len(paths) > mostReported {
		paths = append(paths[:mostReported], fmt.Sprintf("and %d more", len(paths)-mostReported))
	}
	return paths
}

type stamps map[string]string

func (w *Watch) stamps() stamps {
	s := stamps{}
	for _, path := range w.Files {
		s.add(path)
	}
	for _, dir := range w.Projects {
		for name := range strings.FieldsSeq(projectFiles) {
			s.add(filepath.Join(dir, name))
		}
		if exists(dir+"/HEAD") && exists(dir+"/objects") {
			s.addGitFolder(dir, dir, 0)
		}
		for _, git := range append(s.match(dir, "*/.git"), dir+"/.git") {
			s.addGitFolder(git, filepath.Dir(git), 0)
		}
	}
	return s
}

// match returns the paths in dir that match a pattern. A folder that the job has
// made unlistable could hide one, and is stamped as unknown.
func (s stamps) match(dir, pattern string) (paths []string) {
	folder, _, _ := strings.Cut(pattern, "*")
	if folder != pattern && unix.Access(filepath.Join(dir, folder), unix.R_OK|unix.X_OK) == unix.EACCES {
		s[filepath.Join(dir, folder)] = unknown
	}
	names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are sound
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func (s stamps) addGitFolder(git, worktree string, depth int) {
	info, err := os.Stat(git)
	if err != nil || !info.IsDir() {
		s.add(git) // a file says where the folder is
		return
	}
	for pattern := range strings.FieldsSeq(gitFiles) {
		for _, path := range s.match(git, pattern) {
			if !strings.HasSuffix(path, ".sample") {
				s.add(path)
			}
		}
	}
	for _, path := range s.match(git, "worktrees/*/commondir") {
		if strings.TrimSpace(readSmall(path)) != "../.." {
			s.add(path)
		}
	}
	config := readSmall(git + "/config")
	for key, base := range map[string]string{"hookspath": worktree, "path": git} { // the second is that of an include
		for _, path := range gitValues(config, key) {
			if !filepath.IsAbs(path) {
				s.add(filepath.Join(base, path))
			}
		}
	}
	if depth == 0 {
		for _, module := range append(s.match(git, "modules/*/HEAD"), s.match(git, "modules/*/*/HEAD")...) {
			s.addGitFolder(filepath.Dir(module), worktree, 1)
		}
	}
}

// add stamps a file by what in it could run, and a folder by when each file in it last changed.
func (s stamps) add(path string) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	content, readErr := "", error(nil)
	switch {
	case err == unix.ENOENT || err == unix.ENOTDIR:
		return
	case err != nil:
		s[path] = err.Error()
		return
	case info.Mode&unix.S_IFMT == unix.S_IFDIR:
		content, readErr = describeFolder(path)
	case info.Size > largestRead || unix.Access(path, unix.R_OK) != nil || info.Mode&unix.S_IFMT != unix.S_IFREG:
		content = fmt.Sprint(info.Ino, info.Ctim)
	default:
		content = active(filepath.Base(path), readSmall(path))
	}
	if readErr != nil {
		s[path] = unknown
	} else if content != "" {
		s[path] = fmt.Sprintf("%o %.16x", info.Mode&0o111, sha256.Sum256([]byte(content)))
	}
}

func describeFolder(dir string) (string, error) {
	var text strings.Builder
	count := 0
	err := filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
		var info unix.Stat_t
		count++
		if count > mostInFolder {
			return unix.E2BIG
		} else if err == nil && !entry.IsDir() {
			_ = unix.Stat(path, &info) // a broken link has no times
			fmt.Fprintln(&text, path, info.Ino, info.Size, info.Ctim)
		}
		return err
	})
	return text.String(), err
}

// active leaves out of a file the parts that everyday work changes, and that run nothing.
func active(name, text string) string {
	switch name {
	case "config", "config.worktree":
		return activeGitConfig(text)
	case ".claude.json":
		type servers struct {
			Servers map[string]any `json:"mcpServers,omitempty"`
		}
		var state struct {
			Servers  map[string]any     `json:"mcpServers,omitempty"`
			Projects map[string]servers `json:"projects,omitempty"`
		}
		if json.Unmarshal([]byte(text), &state, jsontext.AllowInvalidUTF8(true)) != nil {
			return text
		}
		maps.DeleteFunc(state.Projects, func(_ string, s servers) bool { return len(s.Servers) == 0 })
		kept, _ := json.Marshal(state, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)) // it came from JSON
		return strings.TrimPrefix(string(kept), "{}")
	}
	return text
}
