package mcpwire

const (
	modernVersion = "2026-07-28"
	legacyVersion = "2025-11-25"
)

// Identity is how a server that has only tools introduces itself.
type Identity struct {
	Name, Version string
	Instructions  string
	ToolsChange   bool // it may send notifications/tools/list_changed
}

// Initialize answers a legacy client's first request, which asked for the given
// protocol version.
func (i Identity) Initialize(r Request, version string) []byte {
	switch version {
	case "2024-11-05", "2025-03-26", "2025-06-18":
	default:
		version = legacyVersion
	}
	tools := Object{}
	if i.ToolsChange {
		tools["listChanged"] = true
	}
	return r.Result(Object{
		"protocolVersion": version,
		"capabilities":    Object{"tools": tools},
		"serverInfo":      i.info(),
		"instructions":    i.Instructions,
	})
}

// Discover answers a modern client's server/discover.
func (i Identity) Discover(r Request) []byte {
	r.Modern = true
	return r.Listing(Object{
		"supportedVersions": []string{modernVersion},
		"capabilities":      Object{"tools": Object{}},
		"instructions":      i.Instructions,
		"_meta":             Object{"io.modelcontextprotocol/serverInfo": i.info()},
	})
}

// RefuseVersion returns the error for a modern request of the given protocol
// version, or nil if that version is the supported one.
func (r Request) RefuseVersion(version string) []byte {
	if version == modernVersion {
		return nil
	}
	return r.Error(unsupportedVersion, "unsupported protocol version", Object{"supported": []string{modernVersion}, "requested": version})
}

func (i Identity) info() Object { return Object{"name": i.Name, "version": i.Version} }
