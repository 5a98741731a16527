// Package ddl takes apart the CREATE statement of a table, view or dictionary, as the server prints it.
// Expressions stay SQL text. It never fails: what it does not know is left out.
package ddl

import (
	"strings"

	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Create is one CREATE statement. It must not be modified.
type Create struct {
	// NameEnd is the byte at which the name of what is created ends.
	NameEnd int
	Columns []Column
	Indexes []Index
	// Projections and Constraints are what follows the name of each.
	Projections, Constraints []string
	Engine                   Engine

	// Refreshed is set for a materialized view that runs on a schedule. Appends says that it keeps the rows of earlier runs.
	Refreshed, Appends bool
	// ToDatabase and ToTable are the target of a materialized view that has no inner table.
	ToDatabase, ToTable string
	// Security is a view's DEFINER and SQL SECURITY. Definer says that it reads with other rights than its caller's.
	Security string
	Definer  bool
	// Query is a view's SELECT, and Function the call of a table that was created AS a table function.
	Query, Function string
	// Source has the arguments of a dictionary's SOURCE(CLICKHOUSE(…)), by their names in capitals.
	Source map[string]Argument
}

// Column is the declaration of a column.
type Column struct {
	Name, Type string
	// Kind is DEFAULT, MATERIALIZED, ALIAS or EPHEMERAL, or empty.
	Kind, Expression string
	// Statistics and TTL are its clauses of those names.
	Statistics, TTL string
}

// Index is a skip index.
type Index struct {
	Expression, Type string
	Options          []Argument
}

// Argument is one of an engine, an index or a dictionary's source.
type Argument struct {
	SQL string
	// Start and End are its bytes in the statement.
	Start, End int
	// Kind is that of its only token, or [sqltext.End] if it has several.
	Kind sqltext.TokenKind
	// Value is its last name, string or number without quotes: the 'a' of 'a', tokenizer = 'a' and REGEXP('a').
	Value string
	// Function is the name of the function, if the argument is a call.
	Function string
}

type parser struct{ *syntax.Statement }

func newParser(sql string) (parser, syntax.Span) {
	p := parser{syntax.ParseExpression(sqltext.Scan(sql))}
	return p, syntax.Span{End: len(p.Tokens)}
}

// Parse also finds the engine of a statement as a user writes it.
func Parse(sql string) *Create {
	p, whole := newParser(sql)
	c, first := &Create{}, p.afterName()
	c.NameEnd = int(p.At(first - 1).End)
	head, body := p.cut(syntax.Span{First: first, End: whole.End}, "AS")
	switch {
	case p.IsName(body.First) && p.Is(body.First+1, "(") && !p.IsAny(body.First, "SELECT", "WITH"):
		c.Function = p.Spelling(syntax.Span{First: body.First, End: p.After(body.First + 1)})
	case p.IsSubquery(body.First) || p.IsAny(body.First, "SELECT", "WITH", "("):
		if p.Is(body.End-2, "COMMENT") && p.At(body.End-1).Kind == sqltext.String {
			body.End -= 2
		}
		c.Query = p.Spelling(body)
	case !body.Empty(): // AS another table, which an engine may follow
		head, _ = p.cut(body, "AS")
	}
	c.Refreshed = p.Is(first, "REFRESH")
	for i := head.First; i < head.End; i = p.After(i) {
		i = p.readClause(c, i, head.End)
	}
	return c
}

// afterName returns the token that follows CREATE … TABLE database.name.
func (p parser) afterName() int {
	i := 1
	for i < len(p.Tokens) && !p.IsAny(i-1, "TABLE", "VIEW", "DICTIONARY") {
		i++
	}
	if p.Is(i, "IF") && p.Is(i+1, "NOT") {
		i += 3
	}
	if i = p.After(i); p.Is(i, ".") {
		i = p.After(i + 1)
	}
	return i
}

// readClause reads what begins at token i, before the AS. It returns the last token that it has used.
func (p parser) readClause(c *Create, i, end int) int {
	switch {
	case p.Is(i, "."):
		return i + 1
	case p.Is(i+1, "."):
	case p.Is(i, "APPEND"):
		c.Appends = c.Refreshed
	case p.Is(i, "TO") && p.Is(i+2, "."):
		c.ToDatabase, c.ToTable = p.Value(i+1), p.Value(i+3)
	case p.Is(i, "SOURCE") && p.Is(i+2, "CLICKHOUSE") && p.Is(i+3, "("):
		c.Source = map[string]Argument{}
		for name, args := i+4, p.Inside(i+3); name+1 < args.End; name = p.After(name + 1) {
			c.Source[strings.ToUpper(p.Value(name))] = p.argument(syntax.Span{First: name + 1, End: p.After(name + 1)})
		}
	case p.Is(i, "(") && c.Columns == nil:
		for _, item := range p.Split(p.Inside(i), ",") {
			p.readItem(c, item)
		}
	case p.Is(i, "ENGINE"):
		clause, _ := p.cut(syntax.Span{First: i + 1, End: end}, "DEFINER", "SQL", "COMMENT", "EMPTY")
		if p.Is(clause.First, "=") {
			clause.First++
		}
		c.Engine = p.engine(clause)
		return p.last(clause)
	case p.Is(i, "DEFINER") && p.Is(i+1, "="), p.Is(i, "SQL") && p.Is(i+1, "SECURITY"):
		last := i
		for last < end && (!p.Is(last-2, "SQL") || !p.Is(last-1, "SECURITY")) {
			last++
		}
		c.Security, c.Definer = p.Spelling(syntax.Span{First: i, End: min(last+1, end)}), p.IsAny(last, "DEFINER", "NONE")
		return last
	}
	return i
}

func (p parser) last(span syntax.Span) int { return max(span.First, span.End) - 1 }

// readItem reads one entry of the list of columns, where the server quotes each column's name.
func (p parser) readItem(c *Create, item syntax.Span) {
	rest := syntax.Span{First: item.First + 2, End: item.End}
	switch {
	case p.Is(item.First, "INDEX"):
		expression, kind := p.cut(rest, "TYPE")
		c.Indexes = append(c.Indexes, Index{p.Spelling(expression), p.Value(kind.First), p.arguments(kind.First + 1)})
	case p.Is(item.First, "PROJECTION"):
		c.Projections = append(c.Projections, p.Spelling(rest))
	case p.Is(item.First, "CONSTRAINT"):
		c.Constraints = append(c.Constraints, p.Spelling(rest))
	case p.At(item.First).Kind == sqltext.QuotedName:
		c.Columns = append(c.Columns, p.column(item))
	}
}

var columnClauses = strings.Fields("DEFAULT MATERIALIZED ALIAS EPHEMERAL COMMENT CODEC STATISTICS TTL SETTINGS")

func (p parser) column(item syntax.Span) Column {
	kind, rest := p.cut(syntax.Span{First: item.First + 1, End: item.End}, columnClauses...)
	column := Column{Name: p.Value(item.First), Type: p.Spelling(kind)}
	for rest.First <= item.End {
		keyword := strings.ToUpper(p.Raw(rest.First - 1))
		var body syntax.Span
		switch body, rest = p.cut(rest, columnClauses...); keyword {
		case "DEFAULT", "MATERIALIZED", "ALIAS", "EPHEMERAL":
			column.Kind, column.Expression = keyword, p.Spelling(body)
		case "STATISTICS":
			column.Statistics = p.Spelling(body)
		case "TTL":
			column.TTL = p.Spelling(body)
		}
	}
	return column
}

// beforeOperand are the words after which a name is a column, even one that is called ttl or comment.
var beforeOperand = strings.Fields("AND OR NOT IN IS LIKE ILIKE BY KEY WHERE SET ALIAS DEFAULT MATERIALIZED TTL")

// cut divides a span at the first of the keywords outside brackets. Without one, after begins beyond the span's end.
func (p parser) cut(span syntax.Span, keywords ...string) (before, after syntax.Span) {
	operandDue := !p.Is(span.First, "AS") && !p.Is(span.First-1, "EPHEMERAL")
	for i := span.First; i < span.End; i = p.After(i) {
		if !operandDue && p.IsAny(i, keywords...) {
			return syntax.Span{First: span.First, End: i}, syntax.Span{First: i + 1, End: span.End}
		}
		isOperator := p.At(i).Kind == sqltext.Symbol && !p.IsAny(i, "(", "[", "{")
		operandDue = isOperator || p.IsAny(i, beforeOperand...) && (!operandDue || p.Is(i, "NOT")) ||
			p.Is(i, "BY") || p.Is(i, "KEY") && p.Is(i-1, "PRIMARY")
	}
	return span, syntax.Span{First: span.End + 1, End: span.End}
}

// arguments reads the list in the brackets that open at token i, if any do.
func (p parser) arguments(i int) (args []Argument) {
	if !p.Is(i, "(") {
		return nil
	}
	for _, span := range p.Split(p.Inside(i), ",") {
		args = append(args, p.argument(span))
	}
	return args
}

func (p parser) argument(span syntax.Span) Argument {
	arg := Argument{SQL: p.Spelling(span), Start: int(p.At(span.First).Start), End: int(p.At(span.End - 1).End)}
	if span.End-span.First == 1 {
		arg.Kind = p.At(span.First).Kind
	} else if p.IsName(span.First) && p.Is(span.First+1, "(") && p.After(span.First+1) == span.End {
		arg.Function = p.Value(span.First)
	}
	for i := span.First; i < span.End; i++ {
		if p.At(i).Kind != sqltext.Symbol {
			arg.Value = p.Value(i)
		}
	}
	return arg
}
