package agents

import (
	"fmt"
	"slices"
	"strings"

	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
	"github.com/deadbolt-supervisor/deadbolt/sidecar/hook"
)

// Tools returns the names under which the hook sees a host's tools. The last is a
// pattern for the tools of its MCP servers.
func Tools(host hook.Host) []string {
	switch host {
	case hook.Claude:
		return strings.Fields(`Agent Artifact AskUserQuestion Bash CronCreate CronDelete CronList DeferredToolPlaceholder Edit
			EnterPlanMode EnterWorktree ExitPlanMode ExitWorktree Glob Grep ListAgents ListMcpResourcesTool LSP Monitor NotebookEdit
			PowerShell PushNotification Read ReadMcpResourceTool RemoteTrigger ReportFindings ScheduleWakeup SendMessage Skill
			TaskCreate TaskGet TaskList TaskStop TaskUpdate TodoWrite ToolSearch WebFetch WebSearch Workflow Write mcp__*`)
	case hook.Codex:
		return strings.Fields(`apply_patch Bash close_agent create_goal get_goal list_agent_models request_user_input resume_agent
			send_input spawn_agent update_goal update_plan view_image wait_agent mcp__*`)
	case hook.Gemini:
		return strings.Fields(`activate_skill ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs glob
			google_web_search grep_search invoke_agent list_background_processes list_directory list_mcp_resources
			read_background_output read_file read_many_files read_mcp_resource replace run_shell_command take_snapshot
			tracker_add_dependency tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task tracker_visualize
			update_topic web_fetch write_file write_todos mcp_*`)
	}
	return nil
}

// CheckPolicy refuses a limit on a tool that the host does not have. A run may
// have other tools too, such as the one that it is launched as. Those count if
// they are in own, or if p.Tools names them.
func CheckPolicy(host hook.Host, p policy.Policy, own ...string) error {
	builtIn := Tools(host)
	listed := slices.DeleteFunc(slices.Clone(p.Tools), func(name string) bool {
		// Under '*,bash' the real Bash would be allowed, and free of any limit on bash.
		nearest := policy.Nearest(name, builtIn)
		return name == "*" || strings.EqualFold(name, nearest) && policy.Matches(p.Tools, nearest)
	})
	if err := p.CheckNames(slices.Concat(builtIn, listed, own), "the tools of "+host.Title()); err != nil {
		return fmt.Errorf("%w. If it is a tool of your own, name it in --tools too", err)
	}
	return nil
}

// MissedBy returns a sentence if p has rules on other agents' tools, and none on those of
// the host, which may well do the same under other names. Otherwise it returns "".
func MissedBy(host hook.Host, p policy.Policy) string {
	rules, _ := p.Rules() // the launch has checked them
	names := func(tools []string) int {
		return slices.IndexFunc(rules, func(r policy.Rule) bool { return !strings.HasPrefix(r.Name(), "mcp_") && r.NamesTool(tools) })
	}
	at := names(KnownTools())
	if at < 0 || names(Tools(host)) >= 0 {
		return ""
	}
	return fmt.Sprintf("the rule '%s' names no tool of %s; 'deadbolt tools %s' lists them", rules[at], host.Title(), host)
}
