package insert

import (
	"io"
	"math"
	"slices"
	"strings"

	"chproxy-dedup/internal/insert/formats"
	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/protocol"
)

// content is what a plan learns from the data.
type content struct {
	digest *token.Digest
	summed bool
	format string
	fields formats.Fields

	blocks     bool // the data is native blocks, which omit nothing and hold no expression
	blockCount int  // without the closing one
	blockRows  int
	blockWidth int // the most columns that one has

	// The statement is head and inline. The data is inline and then what is held.
	head, inline string
	held         func() io.Reader

	isValues bool
	values   sqltext.Values
}

// newContent expects native blocks if there is a header, and else text.
func newContent(text *sqltext.Text, header []protocol.Column, held func() io.Reader) *content {
	c := &content{digest: token.NewDigest(), format: text.Insert.Format, blocks: header != nil, held: held}
	for _, column := range header {
		c.fields.Columns = append(c.fields.Columns, catalog.Column{Name: column.Name, Type: column.Type})
	}
	if !c.blocks {
		c.head, c.inline = text.SplitData()
		c.isValues = strings.EqualFold(c.format, "Values")
		for rest := c.inline; rest != ""; {
			n := min(len(rest), 32<<10) // a piece at a time, since each is copied
			_, _ = c.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
	}
	return c
}

// HasInlineData reports whether the statement's text holds the data, so that a native client sends no blocks.
func (p *Plan) HasInlineData() bool { return p.text.HasData() }

// Write never fails.
func (c *content) Write(data []byte) (int, error) {
	if c.isValues {
		_, _ = c.values.Write(data)
	}
	c.digest.Add(data)
	return len(data), nil
}

// reread returns all the data again, and blocks in the Native format.
func (c *content) reread() io.Reader {
	return io.MultiReader(strings.NewReader(c.inline), c.held())
}

// isConstant reports whether the same data and parameters always give the same values.
func (c *content) isConstant() bool { return c.values.Constant() }

// omits reports whether the data may leave a field to a default that is not steady.
func (c *content) omits(changed map[string]string) bool {
	return len(c.fields.Volatile) > 0 && (!c.isConstant() || c.fields.OmittedIn(c.format, c.reread(), changed))
}

// endBlock takes the end of a native block, the closing one included.
func (c *content) endBlock(block protocol.Block) {
	c.digest.EndBlock()
	if block.End {
		return
	}
	c.blockCount++
	c.blockWidth = max(c.blockWidth, int(min(block.Columns, math.MaxInt32)))
	c.blockRows += int(min(block.Rows, math.MaxInt32))
	if block.Columns == 0 { // too large to be inflated
		c.blockRows = math.MaxInt32
	}
}

// hasFewerRows allows ten bytes a field where rows cannot be counted. Such data has fewer than ten times as many.
func (c *content) hasFewerRows(limit int) bool {
	const bytesPerField = 10
	if c.blocks {
		return c.blockRows < limit
	}
	if rows, counted := formats.CountRows(c.format, c.reread(), limit); counted {
		return rows < limit
	}
	return c.digest.Size() < limit*bytesPerField*len(c.fields.Columns)
}

// columns are those that go into the token.
func (c *content) columns() []catalog.Column {
	if c.fields.Guessed {
		return append(slices.Clone(c.fields.Columns), catalog.Column{Name: c.head})
	}
	return c.fields.Columns
}

// sum is for data that is complete.
func (c *content) sum() []byte {
	if !c.blocks && !c.summed {
		c.digest.EndBlock()
	}
	c.summed = true
	return c.digest.Sum()
}
