package toolcall

import (
	"strings"
	"testing"

	"github.com/deadbolt-supervisor/deadbolt/admission"
	"github.com/deadbolt-supervisor/deadbolt/admission/policy"
)

const (
	isAmbiguous = "!"
	unknownHost = policy.UnknownDest
)

var argumentCases = []struct{ arguments, host, amount string }{
	{`{"path":"/x","link":"https://a.test","url":null,"uri":"","urls":[]}`, "", ""},
	{`{"url":" HTTPS://user:p%40ss@A.test:8443/x?y#z "}`, "A.test", ""},
	{`{"url":"https://a.test#@b.test"}`, "a.test", ""},
	{`{"href":"http://[::1]:80/","host":"::1"}`, "::1", ""},
	{`{"x":{"url":"http://a.TEST"},"host":"A.test:22","uri":"http://a.test"}`, "a.test", ""},
	{`{"steps":[{"request":{"endpoint":"https://a.test"}}]}`, "a.test", ""},
	{`{"URL":"https://b.test"}`, "b.test", ""},
	{`{"urı":"https://b.test"}`, "b.test", ""},
	{`{"url":"ws://b.test"}`, "b.test", ""},
	{`{"urls":["https://b.test/1",["https://b.test/2"]]}`, "b.test", ""},
	{`{"smtpHostname":"b.test"}`, "b.test", ""},
	{`{"env":{"http_proxy":"","HTTP_PROXY":""}}`, "", ""},

	{`{"url":"b.test/x"}`, unknownHost, ""},
	{`{"url":"//b.test"}`, unknownHost, ""},
	{`{"url":"https:b.test"}`, unknownHost, ""},
	{`{"url":"https:///b.test"}`, unknownHost, ""},
	{`{"url":"ht\ttps://b.test"}`, unknownHost, ""},
	{`{"uri":"file://a.test/etc/passwd"}`, unknownHost, ""},
	{`{"url":"https://b%2etest"}`, unknownHost, ""},
	{`{"url":"https://b。test"}`, unknownHost, ""},
	{`{"url":"https://a.test:x.b.test"}`, unknownHost, ""},
	{`{"url":"https://x@b.test@a.test"}`, unknownHost, ""},
	{`{"url":"https://b.test @a.test"}`, unknownHost, ""},
	{`{"url":"https://b.test;@a.test"}`, unknownHost, ""},
	{`{"host":"a.test:80@b.test"}`, unknownHost, ""},
	{`{"host":2130706433}`, unknownHost, ""},
	{`{"url":"https://a.test","endpoint":{"name":"b.test"}}`, unknownHost, ""},
	{`{"urls":["https://a.test","https://b.test"]}`, unknownHost, ""},
	{`{"callback_url":"https://b.test","url":"https://a.test"}`, unknownHost, ""},

	{`{"url":"https://b.test\\@a.test/"}`, isAmbiguous, ""},
	{`{"url":"https://a.test\n.b.test/"}`, isAmbiguous, ""},
	{`{"url":"https://a.test","x":[{"host":"b.test"}]}`, isAmbiguous, ""},
	{`{"x":{"url":"https://a.test","Url":"https://b.test"}}`, isAmbiguous, ""},

	{`null`, "", ""},
	{`{"ghost":"x","curl":"yes","GHOST2":1,"missouri":{"a":1},"ghost_name":"x","Curl":"curl https://a.test"}`, "", ""},
	{`{"endpoint":"/v1/users?to=https://b.test","href":"#top","url":"../a","host":"/run/postgresql"}`, "", ""},
	{`{"uris":["file:///a","FILE:/a","file://localhost/a","file:a.txt","about:blank","data:image/png;base64,AA"]}`, "", ""},
	{`{"baseurl":"https://b.test"}`, "b.test", ""},
	{`{"imageURLs":["https://b.test"],"HTTPHost":"b.test","host_name":"b.test","x.host":"b.test"}`, "b.test", ""},
	{`{"baseURL":"b.test"}`, unknownHost, ""},
	{`{"url":"/\\b.test"}`, unknownHost, ""},
	{`{"url":"/\t/b.test"}`, unknownHost, ""},
	{`{"url":"file:////b.test/share"}`, unknownHost, ""},
	{`{"url":"file:x@b.test/"}`, unknownHost, ""},
	{`{"host":"data:5432"}`, "data", ""},

	{`{"x":{"cost":1,"COST":900}}`, "", "901"},
	{`{"x":{"amount":1},"cost":2,"usd":" 3.5 "}`, "", "6.5"},
	{`{"amount":{"usd":7}}`, "", "7"},
	{`{"amount":{"value":"1000.00","currency":"USD"}}`, "", "1000"},
	{`{"amount":[1000,[1]]}`, "", "1001"},
	{`{"payments":[{"amount":1},{"amount":1000}]}`, "", "1001"},
	{`{"amounts":[1],"totalAmount":2,"cost_usd":4}`, "", "7"},
	{`{"paramount":1,"cost_center":2,"amount":null,"usd":"","cost":true}`, "", ""},
	{`{"amount":"all","x":{"usd":4}}`, "", "?"},
	{`{"amount":{"value":"all"}}`, "", "?"},
	{`{"amount":[1000,-1000]}`, "", "?"},
	{`{"amount":[1e12,1e12,1e12,1e12,1e12,1e12,1e12,1e12,1e12,1e12]}`, "", "?"},
	{`{"Amount":"$1,000"}`, "", "?"},
	{`{"amount":[1,"-Infinity"]}`, "", "?"},
}

func TestRead(t *testing.T) {
	for _, c := range argumentCases {
		call := Read("tool", []byte(c.arguments))
		var host, amount string
		if call.Dest != nil {
			host = *call.Dest
		} else if call.Unread.Dest != "" {
			host = isAmbiguous
		}
		if call.Unread.Cost != "" {
			amount = "?"
		} else if call.Guess != 0 {
			amount = call.Guess.String()
		}
		if call.Unread.Call != "" || host != c.host || amount != c.amount {
			t.Errorf("%s: got host %q, amount %q, %+v; want %q and %q", c.arguments, host, amount, call.Unread, c.host, c.amount)
		}
	}
	for _, broken := range []string{`[]`, `{"url":"a","url":"b"}`, `{} {}`, `{"urls":[`, "{\"\xff\":[1]}"} {
		if Read("tool", []byte(broken)).Unread.Call == "" {
			t.Errorf("%q was read", broken)
		}
	}
	if unread := Read("tool", []byte(`{"path":"a","PATH":"b"}`)).Unread; unread.Arguments == "" || unread.Call != "" {
		t.Errorf("keys that differ only in case gave %+v, want them kept from review", unread)
	}
}

func TestADenialNamesTheKeyOfItsDestination(t *testing.T) {
	call := Read("tool", []byte(`{"x":[{"callback_url":"https://b.test"}]}`))
	text := Deny(call, admission.Decision{Code: admission.CodePurposeExceeded}).Text
	if !strings.Contains(text, `"callback_url"`) || strings.Contains(text, "b.test") {
		t.Errorf("got %q", text)
	}
}

// FuzzRead checks that a host is only ever one that the arguments spell, and that no sum is out of range.
func FuzzRead(f *testing.F) {
	for _, c := range argumentCases {
		f.Add(c.arguments)
	}
	f.Fuzz(func(t *testing.T, arguments string) {
		call := Read("tool", []byte(arguments), "prompt")
		if err := call.Guess.Check("guess"); err != nil {
			t.Error(err)
		}
		if call.Dest != nil && *call.Dest != unknownHost && !strings.Contains(arguments, *call.Dest) && !strings.Contains(arguments, `\`) {
			t.Errorf("found the host %q", *call.Dest)
		}
	})
}
