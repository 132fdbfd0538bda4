package mcpbundle

import (
	"cmp"
	_ "embed"
	"errors"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/supervisor/internal/mcpwire"
)

const (
	guideTool = "deadbolt_get_integration_guide"
	checkTool = "deadbolt_check_bundle"

	documentationURL = "https://github.com/deadbolt-supervisor/deadbolt/blob/main/docs/mcp.md"

	boundary = "Setup mode protects nothing. With an operator config, deadbolt gates the tool calls of the one server " +
		"that the config names; other servers and the host's built-in tools stay ungated."
)

//go:embed example.json
var exampleConfig string

func setupTools() []mcpwire.Object {
	text, flag := mcpwire.Object{"type": "string"}, mcpwire.Object{"type": "boolean"}
	route := mcpwire.Object{"type": "string", "enum": slices.Sorted(maps.Keys(routes()))}
	return []mcpwire.Object{
		readOnlyTool(guideTool, "Get the steps that put a tool behind deadbolt's gate, with an example operator config.",
			mcpwire.Object{"route": route},
			mcpwire.Object{
				"route": route, "steps": mcpwire.Object{"type": "array", "items": text},
				"operator_config_example": text, "boundary": text, "documentation_url": text,
			}),
		readOnlyTool(checkTool, "Check that the running deadbolt binary is the one that was packed in the bundle.",
			mcpwire.Object{},
			mcpwire.Object{
				"bundle_version": text, "engine_version": text, "target": text,
				"checksum_matches": flag, "active_protection": flag, "boundary": text,
			}),
	}
}

func readOnlyTool(name, description string, input, output mcpwire.Object) mcpwire.Object {
	schema := func(properties mcpwire.Object) mcpwire.Object {
		return mcpwire.Object{
			"type": "object", "properties": properties,
			"required": slices.Sorted(maps.Keys(properties)), "additionalProperties": false,
		}
	}
	return mcpwire.Object{
		"name": name, "description": description, "inputSchema": schema(input), "outputSchema": schema(output),
		"annotations": mcpwire.Object{"readOnlyHint": true, "idempotentHint": true, "destructiveHint": false, "openWorldHint": false},
	}
}

func routes() map[string][]string {
	const (
		writeConfig = "The operator writes a config like the example, with a new run id and a deadline in the future, " +
			"where the agent cannot edit it."
		removeOld = "Remove the server's own entry from the client, or its tools stay reachable without the gate."
		serve     = "Start the gate with `deadbolt serve`, or wrap the program in `deadbolt run --tools LIST -- PROGRAM`."
		admit     = "Before each action, POST the run and tool to /admit. " +
			"Act only on {\"decision\":\"allow\"}; treat anything else as a denial."
	)
	return map[string][]string{
		"claude_desktop": {writeConfig, "Choose that file as the extension's operator config, and restart the extension.", removeOld},
		"stdio_client": {
			"Put `deadbolt mcp-proxy --tools LIST --` in front of the server's command in the client's settings.",
			"For a run that outlives restarts, use `deadbolt mcp-bundle CONFIG` as the command instead. " + writeConfig,
			removeOld,
		},
		"http": {serve, admit},
		"rust": {"There is no Rust crate: a Rust program uses the HTTP interface.", serve, admit},
		"go": {
			"Import github.com/deadbolt-supervisor/deadbolt/admission and open a gate.",
			"Pass each action to Gate.Dispatch, which runs it only on a fresh allow.",
		},
	}
}

func guide(arguments []byte) (mcpwire.Object, error) {
	var input struct {
		Route string `json:"route"`
	}
	err := json.Unmarshal(arguments, &input, json.RejectUnknownMembers(true))
	steps := routes()[input.Route]
	if err != nil || steps == nil {
		return nil, errors.New("the one argument is route: claude_desktop, stdio_client, http, go or rust")
	}
	return mcpwire.Object{
		"route": input.Route, "steps": steps, "operator_config_example": exampleConfig,
		"boundary": boundary, "documentation_url": documentationURL,
	}, nil
}

func checkBundle(arguments []byte, version string) (mcpwire.Object, error) {
	if json.Unmarshal(arguments, new(struct{}), json.RejectUnknownMembers(true)) != nil {
		return nil, errors.New("this tool takes no arguments")
	}
	found, err := inspectInstallation()
	return mcpwire.Object{
		"bundle_version": cmp.Or(found.version, "none"), "engine_version": version, "target": found.target,
		"checksum_matches": found.intact, "active_protection": false, "boundary": boundary,
	}, err
}
