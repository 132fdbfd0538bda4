package places

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// commonGitFolder returns the git folder that dir shares as a linked worktree, or has to
// itself as a submodule, or "". An earlier job may have written dir's .git file, so the
// folder that it names must name dir in turn.
func commonGitFolder(dir string) string {
	from := func(folder, path string) string {
		path = strings.TrimSpace(path)
		if !filepath.IsAbs(path) {
			path = folder + "/" + path
		}
		return Resolve(path)
	}
	own, ok := strings.CutPrefix(readSmall(filepath.Join(dir, ".git")), "gitdir: ")
	if !ok {
		return ""
	}
	own = from(dir, own)
	common := filepath.Dir(filepath.Dir(own))
	if from(own, readSmall(own+"/gitdir")) == filepath.Join(dir, ".git") && filepath.Base(filepath.Dir(own)) == "worktrees" &&
		readSmall(common+"/HEAD") != "" {
		return common
	}
	for _, worktree := range gitValues(readSmall(own+"/config"), "worktree") {
		if from(own, worktree) == dir {
			return own
		}
	}
	return ""
}

var harmlessGitKeys = strings.Fields(`user.name user.email branch.remote branch.merge remote.fetch
	core.repositoryformatversion core.filemode core.bare core.logallrefupdates`)

// activeGitConfig keeps every line that it does not know to be harmless, with its section.
func activeGitConfig(text string) string {
	var kept strings.Builder
	var header, section string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		key, _, _ := strings.Cut(line, " = ")
		switch {
		case line == "":
		case strings.Contains(line, `\`): // it may go on in the next line, which then only looks harmless
			return text
		case line[0] == '[' && strings.Index(line, "]") == len(line)-1:
			header = line
			section, _, _ = strings.Cut(line[1:len(line)-1], " ")
		case line[0] == '[':
			return text
		case !slices.Contains(harmlessGitKeys, section+"."+key):
			fmt.Fprintln(&kept, header, line)
		}
	}
	return kept.String()
}

// gitValues returns the values of a key, in any section of git's configuration.
func gitValues(config, key string) (values []string) {
	if !strings.Contains(strings.ToLower(config), key) {
		return nil
	}
	for _, match := range regexp.MustCompile(`(?mi)^\s*`+key+`\s*=\s*"?([^"\r\n]+)`).FindAllStringSubmatch(config, -1) {
		values = append(values, match[1])
	}
	return values
}
