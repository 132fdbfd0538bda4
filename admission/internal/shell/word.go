package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// word is a word of a command, as far as it is known before the shell runs.
type word struct {
	text    string // if the word is unknown, what comes before its first unknown part
	tail    string // and what comes after its last
	unknown bool
	splits  bool // it may become any words at all
	operand bool // it is unknown, but gives no option
}

func (w word) isOption() bool { return strings.HasPrefix(w.text, "-") && !w.splits }

// base returns the last element of the word as a path, or "" if that is unknown.
func (w word) base() string {
	switch {
	case !w.unknown && w.text != "":
		return path.Base(w.text)
	case strings.Contains(w.tail, "/"):
		return w.tail[strings.LastIndex(w.tail, "/")+1:]
	}
	return ""
}

// wordReader puts a word together from its parts.
type wordReader struct {
	word
	known strings.Builder // since the last unknown part
}

func readWord(from *syntax.Word) word {
	var w wordReader
	braced := *from // SplitBraces changes what it is given
	syntax.SplitBraces(&braced)
	for _, part := range braced.Parts {
		w.part(part, false)
	}
	if from.Lit() == "~" {
		return word{unknown: true, operand: true}
	}
	if w.unknown {
		w.tail = w.known.String()
	} else {
		w.text = w.known.String()
	}
	w.operand = w.operand && !w.splits
	return w.word
}

// gap notes an unknown part. One that stands for files' names is taken to give no option.
func (w *wordReader) gap(files bool) {
	if !w.unknown {
		w.text, w.unknown = w.known.String(), true
		w.operand = !strings.HasPrefix(w.text, "-") && (files || w.text != "")
	}
	w.known.Reset()
}

func (w *wordReader) part(part syntax.WordPart, quoted bool) {
	switch part := part.(type) {
	case *syntax.Lit:
		w.literal(part.Value, quoted)
		return
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			w.part(inner, true)
		}
		return
	case *syntax.SglQuoted:
		if !part.Dollar || !strings.Contains(part.Value, `\`) {
			w.known.WriteString(part.Value)
			return
		}
	case *syntax.CmdSubst:
		text, known := printed(part)
		if known && quoted {
			w.known.WriteString(text)
			return
		}
		w.splits = w.splits || !quoted
	case *syntax.ParamExp:
		w.splits = w.splits || !quoted || part.Index != nil || part.Param == nil || part.Param.Value == "@"
	}
	w.gap(false)
}

func (w *wordReader) literal(text string, quoted bool) {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("$`\"\\", text[i+1]) >= 0):
			i++
			w.known.WriteByte(text[i])
		case !quoted && (c == '*' || c == '?' || c == '[' && (text != "[" || w.known.Len() > 0)):
			w.gap(true)
		default:
			w.known.WriteByte(c)
		}
	}
}

// printed returns the text of $(cat <<'EOF' ...), which is how agents write a commit's message.
func printed(substitution *syntax.CmdSubst) (text string, known bool) {
	if len(substitution.Stmts) != 1 {
		return "", false
	}
	statement := substitution.Stmts[0]
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) != 1 || call.Args[0].Lit() != "cat" || len(statement.Redirs) != 1 {
		return "", false
	}
	text, known = input(statement.Redirs)
	return strings.TrimRight(text, "\n"), known
}

// input returns a command's standard input, if the line spells it out.
func input(redirects []*syntax.Redirect) (text string, known bool) {
	for _, r := range slices.Backward(redirects) {
		reads := strings.HasPrefix(r.Op.String(), "<")
		switch {
		case r.N == nil && !reads, r.N != nil && r.N.Value != "0":
		case r.Op == syntax.WordHdoc:
			w := readWord(r.Word)
			return w.text, !w.unknown
		case r.Hdoc != nil:
			text = r.Hdoc.Lit()
			verbatim := r.Word.Lit() == "" || strings.Contains(r.Word.Lit(), `\`) // the delimiter is quoted
			return text, text != "" && (verbatim || !strings.Contains(text, `\`))
		default:
			return "", false
		}
	}
	return "", false
}
