package postgres

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// conn is a connection. It belongs to whoever has borrowed it.
type conn struct {
	pg       *pgconn.PgConn
	pooled   bool            // the other end is a pooler
	channels map[string]bool // those that it listens to
	closed   atomic.Bool     // for those who have not borrowed it
	open     *atomic.Int32   // the count that it is in until then
	rested   time.Time       // when it was last given back; zero if never
	unpark   func()          // takes it from the goroutine that reads its notices
}

// query sends statements in one message, and returns the rows of them all.
func (c *conn) query(ctx context.Context, limit time.Duration, sql string) (rows []row, err error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	results := c.pg.Exec(limited, sql)
	for results.NextResult() {
		for _, values := range results.ResultReader().Read().Rows {
			rows = append(rows, values)
		}
	}
	if err := results.Close(); err != nil {
		if ctx.Err() != nil {
			return rows, ctx.Err()
		}
		return rows, newFault(err)
	}
	return rows, nil
}

// rollback leaves the connection outside a transaction, or closed.
func (c *conn) rollback() {
	if c.pg.IsClosed() || c.pg.TxStatus() == 'I' {
		return
	}
	if _, err := c.query(context.Background(), answerLimit, "ROLLBACK"); err != nil {
		c.close()
	}
}

func (c *conn) close() {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = c.pg.Close(ctx) // the socket is closed whatever becomes of the goodbye
}

// row is one row of a result, in text form.
type row [][]byte

func (r row) null(i int) bool   { return r[i] == nil }
func (r row) text(i int) string { return string(r[i]) }

func (r row) integer(i int) int64 {
	n, _ := strconv.ParseInt(string(r[i]), 10, 64) // NULL is 0
	return n
}

// bytes reads a bytea, which deadbolt.enter_1 has the server send in hex.
func (r row) bytes(i int) []byte {
	if len(r[i]) < len(`\x`) {
		return nil
	}
	b, _ := hex.AppendDecode([]byte{}, r[i][len(`\x`):])
	return b
}

// bind puts a literal in place of each '?'. It is the only way by which a value
// enters a statement.
func bind(sql string, args ...any) string { return string(appendBound(nil, sql, args...)) }

// appendBound panics unless there is one argument for each '?'. Statements are
// constants, so that is a mistake in the program, and one must never be sent.
func appendBound(b []byte, sql string, args ...any) []byte {
	if places := strings.Count(sql, "?"); places != len(args) {
		panic(fmt.Sprintf("postgres: %d arguments for the %d places in %q", len(args), places, sql))
	}
	for _, arg := range args {
		before, after, _ := strings.Cut(sql, "?")
		b, sql = appendLiteral(append(b, before...), arg), after
	}
	return append(b, sql...)
}

func appendLiteral(b []byte, arg any) []byte {
	switch arg := arg.(type) {
	case int64:
		return strconv.AppendInt(b, arg, 10)
	case string:
		return appendText(b, arg)
	case []byte:
		if arg == nil {
			return append(b, "NULL"...)
		}
		return append(hex.AppendEncode(append(b, `E'\\x`...), arg), '\'')
	case []string:
		b = append(b, "ARRAY["...)
		for i, s := range arg {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendText(b, s)
		}
		return append(b, "]::text[]"...)
	}
	panic(fmt.Sprintf("postgres: no literal for %T", arg))
}

// appendText writes an escape string, which means the same under every setting
// of the server. What a text column cannot hold becomes U+FFFD: such a string
// is only ever looked for, as all that is stored as text is a token or JSON.
func appendText(b []byte, s string) []byte {
	b = append(b, "E'"...)
	for _, c := range []byte(strings.ToValidUTF8(s, "\uFFFD")) {
		switch c {
		case 0:
			b = append(b, "\uFFFD"...)
		case '\'', '\\':
			b = append(b, c, c)
		default:
			b = append(b, c)
		}
	}
	return append(b, '\'')
}

func faultOf(err error) *fault {
	f, _ := errors.AsType[*fault](err)
	return f
}
