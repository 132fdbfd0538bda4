package logfile

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// Folder returns where a store's logs are on this host: beside it, or for a
// shared store in the user's home.
func Folder(store admission.Paths, key string) (string, error) {
	if store.DB != "" && !store.Shared() {
		return store.DB + "-logs", nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".deadbolt", key+"-logs"), err
}

// Dir returns the folder of a run's log. An id may hold slashes and dots,
// and the checksum keeps ids apart where file names ignore case.
func Dir(logs, id string) string {
	return filepath.Join(logs, fmt.Sprintf("%s.%08x", strings.ReplaceAll(id, "/", "%"), crc32.ChecksumIEEE([]byte(id))))
}
