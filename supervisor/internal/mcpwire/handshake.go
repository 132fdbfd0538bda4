package mcpwire

// ModernVersion is the protocol version that has no handshake.
const ModernVersion = "2026-07-28"

// Identity is how a server that has only tools introduces itself.
type Identity struct {
	Name, Version string
	Instructions  string
	ToolsChange   bool // it may send notifications/tools/list_changed
}

// Initialize answers a legacy client's first request.
func (i Identity) Initialize(m Message) []byte {
	version := "2025-11-25"
	switch m.Version {
	case "2024-11-05", "2025-03-26", "2025-06-18":
		version = m.Version
	}
	tools := Object{}
	if i.ToolsChange {
		tools["listChanged"] = true
	}
	return m.Result(Object{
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
		"supportedVersions": []string{ModernVersion},
		"capabilities":      Object{"tools": Object{}},
		"instructions":      i.Instructions,
		"_meta":             Object{"io.modelcontextprotocol/serverInfo": i.info()},
	})
}

// RefuseVersion answers a modern request of another version than [ModernVersion].
func (m Message) RefuseVersion() []byte {
	return m.Error(unsupportedVersion, "unsupported protocol version", Object{"supported": []string{ModernVersion}, "requested": m.Version})
}

func (i Identity) info() Object { return Object{"name": i.Name, "version": i.Version} }
