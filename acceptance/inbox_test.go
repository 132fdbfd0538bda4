package acceptance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deadbolt-supervisor/deadbolt/acceptance/internal/harness"
	"github.com/deadbolt-supervisor/deadbolt/admission"
)

// inbox is a sidecar with a run named job, whose tool send is irreversible.
type inbox struct {
	*harness.World
	t      *testing.T
	gate   *admission.Gate
	server *gateServer
}

func newInbox(t *testing.T) inbox {
	t.Parallel()
	w := harness.New(t)
	gate := openWorldGate(t, w, nil)
	inboxRun(t, gate, "job")
	return inbox{w, t, gate, serveGate(t, w, "gate.sock")}
}

func inboxRun(t *testing.T, gate *admission.Gate, id string) {
	t.Helper()
	_, err := gate.Issue(t.Context(), id, admission.Lease{})
	gateMust(t, err)
	gateMust(t, gate.SetPolicy(t.Context(), id, admission.Policy{Irreversible: []string{"send"}}))
}

func inboxCall(arguments string) string {
	return `{"agent_id":"job","tool":"send","dest":"mail.test","cost_usd":0.25,"arguments":` + arguments + `}`
}

func inboxAction(nonce, arguments string) string {
	return fmt.Sprintf(`{"version":1,"agent_id":"job","tool":"send","dest":"mail.test","arguments":%s,"nonce":%q,"expires_at":%d}`,
		arguments, nonce, time.Now().Add(time.Hour).Unix())
}

// denied sends a call that needs a person, and returns its request's id and note.
func (in inbox) denied(route, body string) (id, note string) {
	in.t.Helper()
	reply := in.server.post(route, body)
	gateWant(in.t, body[:min(len(body), 200)], reply, "needs_human")
	var denial map[string]string
	gateMust(in.t, json.Unmarshal([]byte(strings.TrimPrefix(reply, "200 ")), &denial))
	return denial["request_id"], denial["note"]
}

// inboxAwait returns the requests that wait, once there are that many.
func inboxAwait(t *testing.T, w *harness.World, n int) (requests []admission.InboxRequest) {
	t.Helper()
	harness.Until(t, fmt.Sprint(n, " requests"), func() bool {
		w.OK("pending", "--json").JSON(&requests)
		return len(requests) == n
	})
	return requests
}

func TestInboxApprovalLetsOneIdenticalCallThrough(t *testing.T) {
	in := newInbox(t)
	in.OK("pending", "--json").StdoutIs("[]\n")
	call := inboxCall(`{"to":"a","n":9007199254740993}`)
	id, _ := in.denied("/admit", call)
	if again, _ := in.denied("/admit", inboxCall(`{ "n": 9007199254740993, "to": "a" }`)); again != id || id == "" {
		t.Fatalf("a repeat made request %q beside %q", again, id)
	}
	in.OK("pending").StdoutHas(id, "job", "send", "$0.25", "mail.test")
	in.OK("pending", id).StdoutHas(`n: 9007199254740993`, `to: a`)

	in.OK("approve", "--request", id).StdoutIs("deadbolt approve job send " + id + "\n")
	in.OK("approve", "--request", id)
	inboxRun(t, in.gate, "other")
	for _, change := range [][2]string{{`"a"`, `"b"`}, {"993", "992"}, {"mail.test", "other.test"}, {"0.25", "0.26"}, {"job", "other"}, {`"to"`, `"To"`}} {
		in.denied("/admit", strings.Replace(call, change[0], change[1], 1))
	}
	in.denied("/admit", `{"agent_id":"job","tool":"send","dest":"mail.test","cost_usd":0.25}`)
	gateWant(t, "the approved call", in.server.post("/admit", call), "allow")
	if second, _ := in.denied("/admit", call); second == id {
		t.Fatal("a second call shares the used request")
	}
	gateFails(t, in.Run("approve", "--request", id), "not_found")
}

func TestInboxApprovesAnExactAction(t *testing.T) {
	in := newInbox(t)
	id, _ := in.denied("/admit-action", inboxAction("first", `{"to":"a"}`))
	in.OK("pending", id).StdoutHas(`to: a`)
	in.OK("approve", "--request", id)
	in.denied("/admit-action", inboxAction("first", `{"to":"b"}`))
	retry := inboxAction("second", `{"to":"a"}`) // a client makes a new envelope for each attempt
	gateWant(t, "the approved action", in.server.post("/admit-action", retry), "allow")
	in.denied("/admit-action", retry)
}

func TestInboxRefusalTellsTheAgentAndWithdrawsAnApproval(t *testing.T) {
	in := newInbox(t)
	call := inboxCall(`{}`)
	id, _ := in.denied("/admit", call)
	in.OK("approve", "--request", id)
	in.OK("deny", "--request", id, "--reason", "staging first").StdoutIs("deadbolt deny job send " + id + "\n")
	if again, note := in.denied("/admit", call); again != id || !strings.Contains(note, "staging first") {
		t.Fatalf("got request %q with the note %q", again, note)
	}
	in.OK("pending", "--json").StdoutIs("[]\n")
	in.OK("pending", id).StdoutHas("refused: staging first", "erased")
}

func TestInboxApprovalDoesNotOutliveItsRunOrItsHour(t *testing.T) {
	in := newInbox(t)
	call := inboxCall(`{}`)
	id, _ := in.denied("/admit", call)
	waiting, _ := in.denied("/admit", inboxCall(`{"n":2}`))
	in.OK("approve", "--request", id)

	late := openWorldGate(t, in.World, func() admission.Instant {
		return admission.Instant{Wall: time.Now().Add(admission.AnswerTTL + time.Minute)}
	})
	request := admission.Request{Run: "job", Tool: "send", Dest: new("mail.test"), Cost: admission.Dollar / 4, Arguments: []byte(`{}`)}
	for gate, want := range map[*admission.Gate]admission.Code{in.gate: "", late: admission.CodeNeedsHuman} {
		if e, err := gate.Explain(t.Context(), request); err != nil || e.Code != want {
			t.Fatalf("got %+v, %v; want the code %q", e, err, want)
		}
	}

	in.OK("kill", "job")
	gateWant(t, "after the kill", in.server.post("/admit", call), "killed")
	gateFails(t, in.Run("approve", "--request", waiting), "not_found")
	in.OK("pending", "--json").StdoutIs("[]\n")
}

func TestInboxLimitsSayTheirCause(t *testing.T) {
	in := newInbox(t)
	if id, note := in.denied("/admit", inboxCall(`{"x":"`+strings.Repeat("x", admission.MaxReviewSize)+`"}`)); id != "" || !strings.Contains(note, "too large to review") {
		t.Fatalf("a large call got request %q and the note %q", id, note)
	}
	for n := range admission.MaxPending {
		in.denied("/admit", inboxCall(fmt.Sprintf(`{"n":%d}`, n)))
	}
	if id, note := in.denied("/admit", inboxCall(`{}`)); id != "" || !strings.Contains(note, "limit") {
		t.Fatalf("one call too many got request %q and the note %q", id, note)
	}
	in.OK("deny", "--request", inboxAwait(t, in.World, admission.MaxPending)[0].ID)
	if id, _ := in.denied("/admit", inboxCall(`{}`)); id == "" {
		t.Fatal("an answer made no room")
	}
}

func TestInboxShowsAnAgentsTextAsText(t *testing.T) {
	in := newInbox(t)
	const hostile = `\u001b[2J\u009b\r\n\u202e\u200b\u007f\udb40\udc41`
	id, _ := in.denied("/admit", `{"agent_id":"job","tool":"send","dest":"a\t`+hostile+`","arguments":{"`+hostile+`":"é`+hostile+`"}}`)
	in.OK("pending", id).StdoutHas(`é\u001b[2J\u009b`, `\u202e\u200b\u007f\udb40\udc41`)
	for _, args := range [][]string{{"pending"}, {"pending", "--json"}, {"pending", id}, {"pending", id, "--json"}, {"report"}, {"report", "--json"}} {
		if args[0] == "report" { // to which a call that waits is no denial
			in.OK("deny", "--request", id)
		}
		r := in.OK(args...)
		text := strings.ReplaceAll(r.Stdout, "\n", "")
		r.Check(admission.Printable(text) == text && strings.Contains(text, `\u202e`), "want printable text")
	}

	const depth = 9000
	deep := strings.Repeat("[", depth) + strings.Repeat("]", depth)
	id, _ = in.denied("/admit", inboxCall(`{"a":`+deep+`}`))
	r := in.OK("pending", id)
	r.Check(strings.Count(r.Stdout, "[") == depth, "want the whole of it")
}

func TestInboxKeepsArgumentsOnlyWhileTheyAreNeeded(t *testing.T) {
	in := newInbox(t)
	const secret = "correct-horse-battery"
	call := func(n int) string { return inboxCall(fmt.Sprintf(`{"password":"%s-%d"}`, secret, n)) }
	approved, _ := in.denied("/admit", call(1))
	refused, _ := in.denied("/admit-action", inboxAction("n", `{"password":"`+secret+`"}`))
	in.denied("/admit", call(3))
	in.OK("pending", approved, "--json").StdoutHas(secret)
	in.OK("approve", "--request", approved)
	in.OK("deny", "--request", refused)
	gateWant(t, "the approved call", in.server.post("/admit", call(1)), "allow")

	for _, command := range []string{"export --agent job", "incident --agent job", "events", "report --json", "pending --json", "pending " + refused} {
		r := in.OK(strings.Fields(command)...).StdoutHas("send")
		r.Check(!strings.Contains(r.Stdout, secret), "the arguments are in it")
	}
	if mirror := in.Read(in.Events); !strings.Contains(mirror, "request") || strings.Contains(mirror, secret) {
		t.Fatalf("the mirror:\n%s", mirror)
	}

	in.OK("kill", "job")
	in.server.stop()
	gateMust(t, in.gate.Close())
	files, err := os.ReadDir(filepath.Dir(in.DB))
	gateMust(t, err)
	for _, file := range files {
		if file.Type().IsRegular() && strings.Contains(in.Read(filepath.Join(filepath.Dir(in.DB), file.Name())), secret) {
			t.Errorf("%s still holds the arguments", file.Name())
		}
	}
}

func TestInboxRacingApprovalsAndRetriesAllowOneCall(t *testing.T) {
	in := newInbox(t)
	servers := []*gateServer{in.server, serveGate(t, in.World, "b.sock"), serveGate(t, in.World, "c.sock")}
	call := inboxCall(`{"to":"a"}`)
	id, _ := in.denied("/admit", call)

	const callers = 24
	approved, verdicts := make(chan struct{}), make(chan map[string]int, callers)
	for i := range callers {
		go func() {
			seen := map[string]int{}
			for last := false; !last; time.Sleep(2 * time.Millisecond) {
				select {
				case <-approved:
					last = true
				case <-t.Context().Done():
					last = true
				default:
				}
				seen[gateVerdict(servers[i%len(servers)].post("/admit", call))]++
			}
			verdicts <- seen
		}()
	}
	var approvers []*harness.Process
	for range 6 {
		approvers = append(approvers, in.Start("approve", "--request", id))
	}
	for _, approver := range approvers {
		if r := approver.Wait(); r.Status != 0 {
			gateFails(t, r, "not_found") // the approval was used already
		}
	}
	close(approved)
	total := map[string]int{}
	for range callers {
		for verdict, n := range <-verdicts {
			total[verdict] += n
		}
	}
	if total["allow"] != 1 || len(total) != 2 || total["needs_human"] == 0 {
		t.Fatalf("got %v; want one allow, and otherwise needs_human", total)
	}
}

func TestInboxCommandsRefuseMisuse(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	for _, command := range []string{"deny", "deny req-a req-b", "approve --request a --tool b", "approve --request a b", "approve --request a --agent b", "pending a b", "console --port 70000", "report --since soon"} {
		w.Run(strings.Fields(command)...).Exits(2).StdoutIs("")
	}
	if w.Exists(w.DB) {
		t.Fatal("a usage error made a store")
	}
	for _, command := range [][]string{{"pending", "req-none"}, {"pending", "\x1b"}, {"deny", "--request", ""}, {"approve", "--request", "req-none"}, {"report", "nobody"}} {
		gateFails(t, w.Run(command...), "not_found")
	}
}
