package sidecar

import (
	"cmp"
	"context"

	"github.com/deadbolt-supervisor/deadbolt/admission"
)

type spendBody struct {
	Run optional[string]          `json:"agent_id,omitzero"`
	USD optional[admission.Money] `json:"usd"`
}

// serveSpend takes a report from an operator or, on a run's own socket, from the run.
func (s *Server) serveSpend(ctx context.Context, r *request) reply {
	var body spendBody
	if err := cmp.Or(decodeLoose(r.body, &body), require("usd", body.USD)); err != nil {
		return refusalOfMoney(err)
	}
	run, err := s.subject(ctx, r, body.Run)
	if err == nil {
		err = s.authenticate(ctx, r, run)
	}
	if err != nil {
		return refusal(err)
	}
	spend := s.Gate.Supervision().Spend
	if r.role == roleOperator {
		spend = s.Gate.Spend
	}
	spent, err := spend(ctx, run, body.USD.value)
	if err != nil {
		return outcome(err)
	}
	code := admission.Code("ok")
	if spent.CapReached {
		code = admission.CodeSpendCap
	}
	return success(map[string]any{"ok": true, "code": code, "spend_usd": spent.Total})
}

// Spend reports money that a run has spent already, which no cap refuses. It
// needs the operator's token, except on the run's own socket.
func (c *Client) Spend(ctx context.Context, run string, amount admission.Money) (admission.Spent, error) {
	var answer struct {
		OK    bool            `json:"ok"`
		Code  admission.Code  `json:"code"`
		Total admission.Money `json:"spend_usd"`
	}
	header, err := c.ask(ctx, "/spend", spendBody{Run: c.name(run), USD: some(amount)}, &answer)
	if err == nil && !answer.OK {
		err = &admission.Error{Code: cmp.Or(answer.Code, admission.CodeUnavailable), Message: causeIn(header)}
	}
	return admission.Spent{Total: answer.Total, CapReached: answer.Code == admission.CodeSpendCap}, err
}
