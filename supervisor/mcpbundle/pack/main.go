// Pack builds the MCP bundle from deadbolt binaries. Run it in the root of the
// checkout:
//
//	go run ./supervisor/mcpbundle/pack -version 1.2.3 -out deadbolt.mcpb linux/amd64=./deadbolt …
//
// The archive is also, once unzipped, a plugin for Claude Code and for Cursor.
// The same inputs give the same bytes.
package main

import (
	"archive/zip"
	"bytes"
	"debug/buildinfo"
	"embed"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/mcpbundle/internal/provenance"
)

//go:embed all:files
var templates embed.FS

var semanticVersion = regexp.MustCompile(`^\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$`)

func main() {
	version := flag.String("version", "", "the release's version, such as 1.2.3")
	out := flag.String("out", "deadbolt.mcpb", "the archive to write")
	license := flag.String("license", "LICENSE", "the licence to include")
	flag.Parse()
	if err := pack(*version, *out, *license, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

// contents maps a path in the archive to its bytes.
type contents map[string][]byte

func pack(version, out, license string, binaries []string) (err error) {
	if !semanticVersion.MatchString(version) {
		return fmt.Errorf("-version %q is not a version such as 1.2.3", version)
	}
	if len(binaries) == 0 {
		return errors.New("name at least one binary, as OS/ARCH=PATH")
	}
	files := contents{}
	files["LICENSE"], err = os.ReadFile(license)
	if err != nil {
		return err
	}
	if err := errors.Join(files.addTemplates(version), files.addBinaries(version, binaries)); err != nil {
		return err
	}
	archive, err := files.zip()
	if err != nil {
		return err
	}
	return os.WriteFile(out, archive, 0o644)
}

func (c contents) addTemplates(version string) error {
	return fs.WalkDir(templates, "files", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := templates.ReadFile(path)
		c[strings.TrimPrefix(path, "files/")] = bytes.ReplaceAll(content, []byte("@VERSION@"), []byte(version))
		return err
	})
}

func (c contents) addBinaries(version string, binaries []string) (err error) {
	list := provenance.List{Version: version, Binaries: map[string]provenance.Binary{}}
	for _, binary := range binaries {
		target, content, err := readBinary(binary)
		if err != nil {
			return fmt.Errorf("%s: %w", binary, err)
		}
		c[provenance.Path(target)] = content
		list.Binaries[target], err = provenance.Describe(bytes.NewReader(content))
		if err != nil {
			return err
		}
	}
	c[provenance.Name], err = json.Marshal(list, json.Deterministic(true), jsontext.WithIndent("  "))
	return err
}

// readBinary reads OS/ARCH=PATH, and checks that the file was built for that platform.
func readBinary(argument string) (target string, content []byte, err error) {
	platform, path, ok := strings.Cut(argument, "=")
	if !ok {
		return "", nil, errors.New("want OS/ARCH=PATH")
	}
	content, err = os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	info, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil {
		return "", nil, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if built := settings["GOOS"] + "/" + settings["GOARCH"]; built != platform {
		return "", nil, fmt.Errorf("the file was built for %s", built)
	}
	return provenance.Target(settings["GOOS"], settings["GOARCH"]), content, nil
}

func (c contents) zip() ([]byte, error) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(c)) {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
		header.SetMode(0o644)
		if strings.HasPrefix(name, "native/") || strings.HasSuffix(name, ".sh") {
			header.SetMode(0o755)
		}
		file, err := w.CreateHeader(header)
		if err == nil {
			_, err = file.Write(c[name])
		}
		if err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
