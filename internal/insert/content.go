package insert

import (
	"context"
	"slices"
	"strings"

	"chproxy-dedup/internal/catalog"
	"chproxy-dedup/internal/sqltext"
	"chproxy-dedup/protocol"
)

// content is what a plan learns from the data.
type content struct {
	digest  *digest
	columns []catalog.Column // those that the data fills
	pattern string           // the text before the data, if a pattern selects the columns
	blocks  bool             // the data is native blocks, which hold every column and no expression

	isValues  bool
	values    sqltext.Values
	omissions *omissions // nil unless an omitted field would get a volatile default
}

func (p *Plan) watchContent(ctx context.Context, text *sqltext.Text) error {
	p.content = &content{digest: newDigest(), isValues: strings.EqualFold(p.clause.Format, "Values")}
	start := p.clause.DataStart
	if start < 0 {
		start = len(text.SQL)
	}
	if p.clause.ColumnPattern {
		p.content.pattern = text.SQL[:start]
	}
	volatile, err := p.describeColumns(ctx, p.graph.tables[0])
	if err != nil {
		return err
	}
	if volatile {
		p.content.omissions = watchOmissions(p.clause.Format, p.content.columns, p.settings.identifying())
	}
	_, err = p.Write([]byte(text.SQL[start:]))
	return err
}

// describeColumns notes the columns that the data fills, and reports whether one has a volatile default.
func (p *Plan) describeColumns(ctx context.Context, table *catalog.Table) (volatile bool, err error) {
	var columns []catalog.Column
	switch {
	case p.clause.ColumnPattern:
		columns = append(slices.Clone(table.Columns), catalog.Column{Name: p.content.pattern})
	case p.clause.Columns == nil:
		columns = slices.DeleteFunc(slices.Clone(table.Columns), func(c catalog.Column) bool { return !isInsertable(c) })
	default:
		for _, name := range p.clause.Columns {
			column := catalog.Column{Name: name}
			if i := slices.IndexFunc(table.Columns, func(c catalog.Column) bool { return c.Name == name }); i >= 0 {
				column = table.Columns[i]
			}
			columns = append(columns, column)
		}
	}
	p.content.columns = columns
	defaults := volatileColumns{}
	err = defaults.addDefaults(ctx, p.view, table, suppliesNothing)
	return slices.ContainsFunc(columns, func(c catalog.Column) bool { return defaults[c.Name] != steady }), err
}

// retarget follows a table that changed while the data arrived.
func (p *Plan) retarget(ctx context.Context, table *catalog.Table) error {
	if p.content.blocks {
		return nil
	}
	volatile, err := p.describeColumns(ctx, table)
	if volatile && p.content.omissions == nil {
		p.content.omissions = &omissions{found: true}
	}
	return err
}

// HasInlineData reports whether the statement's text holds the data, so that a native client sends no blocks.
func (p *Plan) HasInlineData() bool {
	if p.clause.DataStart < 0 {
		return false
	}
	data := strings.TrimSpace(p.stmt.SQL[p.clause.DataStart:])
	if !p.content.isValues || strings.HasPrefix(data, "(") {
		return data != ""
	}
	rest := sqltext.Scan(data) // comments, most likely
	return len(rest.Tokens) > 0 && !rest.Is(0, ";")
}

// ExpectBlocks says that the data is native blocks with this header, and not the statement's text.
func (p *Plan) ExpectBlocks(header []protocol.Column) {
	p.content = &content{digest: newDigest(), blocks: true}
	for _, column := range header {
		p.content.columns = append(p.content.columns, catalog.Column{Name: column.Name, Type: column.Type})
	}
}

// Write shows the plan the data that follows the statement's text, without any compression. It never fails.
func (p *Plan) Write(data []byte) (int, error) {
	c := p.content
	if c.isValues {
		_, _ = c.values.Write(data)
	}
	if c.omissions != nil {
		c.omissions.watch(data)
	}
	c.digest.write(data)
	return len(data), nil
}

// EndBlock marks the end of a native block, the closing one included.
func (p *Plan) EndBlock() { p.content.digest.endBlock() }

// omits reports whether the server may fill a field with a volatile default. A parameter may be NULL.
func (c *content) omits() bool {
	return c.omissions != nil && (c.omissions.seen() || len(c.values.Params()) > 0)
}

// sum is called once.
func (c *content) sum() []byte {
	if !c.blocks {
		c.digest.endBlock()
	}
	return c.digest.sum()
}
