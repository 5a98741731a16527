package insert

import (
	"bufio"
	"context"
	"io"
	"regexp"
	"slices"
	"strings"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/spool"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/protocol"
)

// content is what a plan learns from the data.
type content struct {
	digest *digest
	fields fields
	blocks bool // the data is native blocks, which omit nothing and hold no expression

	// The statement is head and inline. Data other than blocks is inline and then what is held.
	head, inline string
	held         *spool.Spool

	isValues bool
	values   sqltext.Values
}

func (p *Plan) watchContent(ctx context.Context, text *sqltext.Text) (err error) {
	start := p.clause.DataStart
	if start < 0 {
		start = len(text.SQL)
	}
	p.content = &content{digest: newDigest(), head: text.SQL[:start], inline: text.SQL[start:], isValues: strings.EqualFold(p.clause.Format, "Values")}
	if p.content.fields, err = describeFields(ctx, p.view, p.clause, p.graph.tables[0]); err != nil {
		return err
	}
	_, err = io.Copy(p, strings.NewReader(p.content.inline))
	return err
}

// HasInlineData reports whether the statement's text holds the data, so that a native client sends no blocks.
func (p *Plan) HasInlineData() bool {
	if !p.content.isValues {
		return p.content.inline != "" // even a blank line can be a row
	}
	data := strings.TrimSpace(p.content.inline)
	if strings.HasPrefix(data, "(") {
		return true
	}
	rest := sqltext.Scan(data) // comments, most likely
	return len(rest.Tokens) > 0 && !rest.Is(0, ";")
}

// ExpectBlocks says that the data is native blocks with this header, and not the statement's text.
func (p *Plan) ExpectBlocks(header []protocol.Column) {
	p.content = &content{digest: newDigest(), blocks: true}
	for _, column := range header {
		p.content.fields.columns = append(p.content.fields.columns, catalog.Column{Name: column.Name, Type: column.Type})
	}
}

// NewSpool returns the spool for the data, with the policy's limits. The
// caller closes it, but not before Seal, which may read it.
func (p *Plan) NewSpool() *spool.Spool {
	p.content.held = p.planner.spools.New(p.limits)
	return p.content.held
}

// Write shows the plan the data that follows the statement's text, without any compression. It never fails.
func (p *Plan) Write(data []byte) (int, error) {
	if p.content.isValues {
		_, _ = p.content.values.Write(data)
	}
	p.content.digest.write(data)
	return len(data), nil
}

// EndBlock marks the end of a native block, the closing one included.
func (p *Plan) EndBlock() { p.content.digest.endBlock() }

// reread returns all the data again. It is not for blocks.
func (c *content) reread() io.Reader {
	if c.held == nil {
		return strings.NewReader(c.inline)
	}
	return io.MultiReader(strings.NewReader(c.inline), c.held.Reader())
}

// identifierParam matches the type of a parameter that can name current_timestamp.
var identifierParam = regexp.MustCompile(`:\s*Identifier\s*}`)

// isConstant reports whether the same data and parameters always give the same values.
func (c *content) isConstant() bool {
	return c.values.Constant() && (len(c.values.Params()) == 0 || !identifierParam.MatchReader(bufio.NewReader(c.reread())))
}

// seemsVolatile looks for now() and the like in the first rows of VALUES.
func (c *content) seemsVolatile() bool {
	first, _ := io.ReadAll(io.LimitReader(c.reread(), 64<<10))
	text := sqltext.Scan(string(first))
	for i := range text.Tokens {
		if text.Is(i, "DEFAULT") && len(c.fields.volatile) > 0 {
			return true
		}
	}
	return volatileColumns{}.inTokens(text, 0, len(text.Tokens)) != steady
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
