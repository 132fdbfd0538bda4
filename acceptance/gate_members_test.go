package acceptance_test

import (
	"strings"
	"testing"
)

const gateMalformed = `400 {"code":"bad_request"}`

func TestGatePolicyRefusesAnUnknownLimit(t *testing.T) {
	t.Parallel()
	_, s := serveRunA(t)
	for _, members := range []string{
		`"max_call":1`, `"Tools":["write"]`, `"tools":["write"],"spendCap":1`, `"tools":["write"],"tools":null`, `"prices":{"read":null}`,
	} {
		gateWant(t, members, s.post("/policy", `{"agent_id":"a",`+members+`}`), gateMalformed)
	}
	gateWant(t, "after the refusals", s.admit("a", "read"), "allow")
}

func TestGatePolicyReadsNullAsAbsent(t *testing.T) {
	t.Parallel()
	_, s := serveRunA(t)
	const nulls = `"spend_cap":null,"max_calls":null,"dest":null,"offline_tools":null,"irreversible":null,"prices":null`
	gateWant(t, "a list", s.post("/policy", `{"agent_id":"a","tools":["read"],`+nulls+`}`), `200 {"ok":true}`)
	gateWant(t, "only nulls", s.post("/policy", `{"agent_id":"a","tools":null,`+nulls+`}`), `200 {"ok":true}`)
	gateWant(t, "on the list", s.admit("a", "read"), "allow")
	gateWant(t, "off the list", s.admit("a", "write"), "purpose_exceeded")
}

func TestGateRefusesAChildWhoseLimitWouldNotBind(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	for _, limit := range []string{`"tools":["read"]`, `"spend_cap":1`, `"maxCalls":1`, `"hard_deadline_at":9000000000`} {
		gateWant(t, limit, s.post("/register_child", `{"parent":"a","child":"b",`+limit+`}`), gateMalformed)
	}
	w.Run("status", "--agent", "b").Exits(1).StdoutIs("deadbolt status none\n")
}

func TestGateTakesNoMisspeltCostOrHostForNone(t *testing.T) {
	t.Parallel()
	w, s := serveRunA(t)
	members := map[string]string{"cost": "5", "costUsd": "5", "destination": `"b.test"`}
	ask := func(name string) string {
		return s.post("/admit", `{"agent_id":"a","tool":"read","`+name+`":`+members[name]+`}`)
	}
	for name := range members {
		gateWant(t, name+" with no limit", ask(name), "allow")
	}
	w.OK("policy", "a", "--spend-cap", "1", "--dest", "a.test", "--offline-tools", "read")
	for name := range members {
		if got := ask(name); gateVerdict(got) != "bad_request" || !strings.Contains(got, name) {
			t.Errorf("%s: got %s, want a denial that names it", name, got)
		}
	}
}
