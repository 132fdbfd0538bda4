package policy

import "strings"

// PatchTool is the tool by which Codex changes files. Its "command" is a patch.
const PatchTool = "apply_patch"

// Patched returns the files that one of Codex's patches names.
func Patched(patch string) (files []string) {
	for line := range strings.Lines(patch) {
		for _, heading := range []string{"*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "} {
			if file, found := strings.CutPrefix(strings.TrimSpace(line), heading); found {
				files = append(files, strings.TrimSpace(file))
			}
		}
	}
	return files
}

// addPatched gives a call of PatchTool the files of its patch as an argument, which a rule can name as path.
func addPatched(arguments map[string]any) {
	var files []any
	switch patch := arguments["command"].(type) {
	case string:
		for _, file := range Patched(patch) {
			files = append(files, file)
		}
	default:
		files = append(files, nil) // it may have been left out for its size
	}
	arguments["patched_paths"] = files
}
