package insert

import (
	"bufio"
	"io"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/protocol"
)

// content is what a plan learns from the data.
type content struct {
	digest *digest
	fields fields
	blocks bool // the data is native blocks, which omit nothing and hold no expression

	// The statement is head and inline. Data other than blocks is inline and then what is held.
	head, inline string
	held         func() io.Reader

	isValues bool
	values   sqltext.Values
}

// newContent expects native blocks if there is a header, and else text.
func newContent(text *sqltext.Text, header []protocol.Column, held func() io.Reader) *content {
	c := &content{digest: newDigest(), blocks: header != nil}
	for _, column := range header {
		c.fields.columns = append(c.fields.columns, catalog.Column{Name: column.Name, Type: column.Type})
	}
	if !c.blocks {
		c.head, c.inline = splitInline(text)
		c.held, c.isValues = held, isValues(text.Insert)
		for rest := c.inline; rest != ""; {
			n := min(len(rest), 32<<10) // a piece at a time, since each is copied
			_, _ = c.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
	}
	return c
}

// splitInline returns an INSERT's text up to its data, and the data.
func splitInline(text *sqltext.Text) (head, inline string) {
	if start := text.Insert.DataStart; start >= 0 {
		return text.SQL[:start], text.SQL[start:]
	}
	return text.SQL, ""
}

func isValues(clause *sqltext.InsertClause) bool { return strings.EqualFold(clause.Format, "Values") }

// HasInlineData reports whether the statement's text holds the data, so that a native client sends no blocks.
func (p *Plan) HasInlineData() bool {
	_, inline := splitInline(p.text)
	if !isValues(p.text.Insert) {
		return inline != "" // even a blank line can be a row
	}
	data := strings.TrimSpace(inline)
	if strings.HasPrefix(data, "(") {
		return true
	}
	rest := sqltext.Scan(data) // comments, most likely
	return len(rest.Tokens) > 0 && !rest.Is(0, ";")
}

// Write never fails.
func (c *content) Write(data []byte) (int, error) {
	if c.isValues {
		_, _ = c.values.Write(data)
	}
	c.digest.write(data)
	return len(data), nil
}

// reread returns all the data again. It is not for blocks.
func (c *content) reread() io.Reader {
	return io.MultiReader(strings.NewReader(c.inline), c.held())
}

// identifierParam matches the type of a parameter that can name current_timestamp.
var identifierParam = regexp.MustCompile(`:\s*Identifier\s*}`)

// isConstant reports whether the same data and parameters always give the same values.
func (c *content) isConstant() bool {
	return c.values.Constant() && (len(c.values.Params()) == 0 || !identifierParam.MatchReader(bufio.NewReader(c.reread())))
}

// omits reports whether the data may leave a field to a default that is not steady.
func (c *content) omits(format string, changed map[string]string) bool {
	return len(c.fields.volatile) > 0 && (!c.isConstant() || c.fields.omittedIn(format, c.reread(), changed))
}

// isOneBlock reports whether the server takes the data for one block under the pins.
func (c *content) isOneBlock() bool {
	const closingAndOne, fewerThanBlockRows = 2, 1_000_000
	return c.digest.ended <= closingAndOne && (c.blocks || c.digest.size < fewerThanBlockRows)
}

// columns are those that go into the token.
func (c *content) columns() []catalog.Column {
	if c.fields.guessed {
		return append(slices.Clone(c.fields.columns), catalog.Column{Name: c.head})
	}
	return c.fields.columns
}

// sum is called once.
func (c *content) sum() []byte {
	if !c.blocks {
		c.digest.endBlock()
	}
	return c.digest.sum()
}
