package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

func newAction() *cobra.Command {
	return family(&cobra.Command{
		Use:   "action",
		Short: "Review and approve one exact call",
		Example: `  deadbolt action inspect --file send.json
  deadbolt action approve --file send.json --fingerprint sha256:552db7…`,
	}, newActionInspect(), newActionApprove(), newActionRevoke(), newActionRequire())
}

func newActionInspect() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect --file FILE",
		Short: "Show an action and its fingerprint",
		Long: `Show an action and its fingerprint, and grant nothing. Control, invisible and
direction characters are shown as escapes.`,
		Example: "  deadbolt action inspect --file send.json",
	}
	read := addActionFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		action, err := read()
		if err != nil {
			return err
		}
		canonical, err := action.Canonical()
		if err != nil {
			return err
		}
		envelope := jsontext.Value(canonical)
		if err := envelope.Indent(jsontext.WithIndent("  ")); err != nil {
			return err
		}
		lines := strings.Split(string(envelope), "\n")
		for i, line := range lines {
			lines[i] = admission.Printable(line)
		}
		return say(cmd, "fingerprint=%s\n%s", action.Fingerprint(), strings.Join(lines, "\n"))
	}
	return cmd
}

func newActionApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve --file FILE --fingerprint HASH",
		Short: "Allow exactly this call, once",
		Long: `Allow exactly this call, once. From then on the run may call that tool only as
an approved action; 'deadbolt action require --allow-legacy' lifts that.`,
		Example: "  deadbolt action approve --file send.json --fingerprint sha256:552db7…",
	}
	read := addActionFlag(cmd)
	reviewed := cmd.Flags().String("fingerprint", "", "the `hash` that inspect showed")
	requireFlags(cmd, "fingerprint")
	return withGate(cmd, func(gate *admission.Gate, _ []string) error {
		action, err := read()
		if err != nil {
			return err
		}
		err = gate.ApproveAction(cmd.Context(), action, *reviewed)
		return confirm(cmd, err, "deadbolt action approved agent=%s tool=%s nonce=%s fingerprint=%s",
			action.Run, action.Tool, action.Nonce, *reviewed)
	})
}

func newActionRevoke() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revoke RUN --nonce NONCE",
		Short:   "Withdraw the approval of an action",
		Example: "  deadbolt action revoke worker --nonce n-0001",
	}
	nonce := cmd.Flags().String("nonce", "", "the action's `nonce`")
	requireFlags(cmd, "nonce")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		err := gate.Operator().RevokeAction(cmd.Context(), id, *nonce)
		return confirm(cmd, err, "deadbolt action revoked agent=%s nonce=%s", id, *nonce)
	})
}

// liftFlag makes "action require" widen a run.
const liftFlag = "allow-legacy"

func newActionRequire() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "require RUN --tool TOOL",
		Short:   "Allow a tool only as an approved action",
		Example: "  deadbolt action require worker --tool send_email",
	}
	tool := cmd.Flags().String("tool", "", "the `tool`, or a pattern such as send_*")
	lift := cmd.Flags().Bool(liftFlag, false, "lift the requirement instead")
	requireFlags(cmd, "tool")
	return withRun(cmd, func(gate *admission.Gate, id string) error {
		err := gate.Operator().RequireExact(cmd.Context(), id, *tool, !*lift)
		return confirm(cmd, err, "deadbolt exact requirement agent=%s tool=%s required=%t", id, *tool, !*lift)
	})
}

func addActionFlag(cmd *cobra.Command) func() (*admission.Action, error) {
	path := cmd.Flags().String("file", "", "the action's JSON `file`, or - for standard input")
	requireFlags(cmd, "file")
	return func() (*admission.Action, error) {
		// Enough for ParseAction to see that a larger file is too large.
		data, err := readAtMost(cmd, *path, 2*admission.MaxActionSize)
		if err != nil {
			message := admission.Printable(fmt.Sprint("cannot read the action: ", err))
			return nil, &admission.Error{Code: admission.CodeBadRequest, Message: message, Err: err}
		}
		return admission.ParseAction(data)
	}
}

func readAtMost(cmd *cobra.Command, path string, limit int64) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	return io.ReadAll(io.LimitReader(in, limit))
}
