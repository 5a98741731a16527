package sqltext

import (
	"io"
	"strings"
)

// Name is an identifier, or the name of the query parameter that holds one.
type Name struct {
	Text  string
	Param bool
}

// InsertClause is what an INSERT says before its data.
type InsertClause struct {
	Database, Table Name   // Database is zero if the text names none
	Function        string // set instead for INSERT INTO FUNCTION
	// Columns are nil without a list. ColumnPattern says that the list has
	// more than names, such as * EXCEPT (a), and that Columns is of no use.
	Columns       []string
	ColumnPattern bool
	// ColumnList is the list's bytes with its brackets, or else the place for one.
	ColumnList struct{ Start, End int }
	// FromFile is set by FROM INFILE.
	FromFile bool
	// Settings are those before VALUES, FORMAT or SELECT.
	Settings []Setting
	// Select says that a query yields the rows, and Input that it reads the
	// client's data through input().
	Select, Input bool
	Format        string // "Values" after VALUES; empty if the text names none
	// DataStart is the offset of the data, which is len(SQL) if it travels
	// apart from the text, or -1 if the statement takes none.
	DataStart int
	// Values describes inline data in the Values format.
	Values Values
}

// scanInsert reads on from the token after INSERT INTO, and reports whether
// the rest of the text is data.
func (s *scanner) scanInsert(i int) bool {
	insert := &InsertClause{DataStart: -1}
	s.Insert = insert
	list := s.insertTarget(i)
	i = s.insertColumns(list)
	insert.ColumnList.Start, insert.ColumnList.End = int(s.At(list-1).End), int(s.At(i-1).End)
	if s.sees(i, "FROM") && s.sees(i+1, "INFILE") {
		insert.FromFile = true
		if i += 3; s.sees(i, "COMPRESSION") {
			i += 2
		}
	}
	if s.sees(i, "SETTINGS") {
		i = s.insertSettings(i + 1)
	}
	switch {
	case s.sees(i, "VALUES"):
		insert.Format, insert.DataStart = "Values", int(s.At(i).End)
	case s.sees(i, "FORMAT") && s.load(i+1) && s.IsName(i+1):
		s.insertFormat(i + 1)
	default:
		// What is not data counts as a query, so that it cannot go unchecked.
		insert.Select = s.load(i)
		s.insertQuery(i)
	}
	if insert.DataStart < 0 {
		return false
	}
	if strings.EqualFold(insert.Format, "Values") {
		_, _ = io.WriteString(&insert.Values, s.SQL[insert.DataStart:])
	}
	return !insert.Values.HasSubquery()
}

// sees is Is for a token that may not be lexed yet.
func (s *scanner) sees(i int, spelling string) bool { return s.load(i) && s.Is(i, spelling) }

// after returns the index that follows token i, or the brackets that it opens.
func (s *scanner) after(i int) int {
	for depth := 0; s.load(i); {
		depth += s.nesting(i)
		if i++; depth <= 0 {
			break
		}
	}
	return i
}

func (s *scanner) insertTarget(i int) int {
	if s.sees(i, "TABLE") {
		i++
	}
	if s.sees(i, "FUNCTION") && s.load(i+1) {
		s.Insert.Function = s.Value(i + 1)
		i = s.after(i + 2)
		if s.sees(i, "PARTITION") {
			for s.load(i) && !s.endsPartitionKey(i) {
				i = s.after(i)
			}
		}
		return i
	}
	s.Insert.Table, i = s.name(i)
	if s.sees(i, ".") {
		s.Insert.Database = s.Insert.Table
		s.Insert.Table, i = s.name(i + 1)
	}
	return i
}

func (s *scanner) endsPartitionKey(i int) bool {
	return s.IsAny(i, "SETTINGS", "VALUES", "FORMAT", "SELECT", "WITH", "FROM") && !s.Is(i-1, "BY")
}

func (s *scanner) name(i int) (Name, int) {
	next := s.after(i)
	if s.IsParam(i) {
		return Name{Text: s.Value(i + 1), Param: true}, next
	}
	return Name{Text: s.Value(i)}, next
}

func (s *scanner) insertColumns(open int) int {
	if !s.sees(open, "(") {
		return open
	}
	next := s.after(open)
	if s.startsQuery(open) && !s.IsAny(open+2, ",", ")") {
		return open
	}
	var column strings.Builder
	for i := open + 1; i < next; i++ {
		switch {
		case s.Is(i, ",") || i == next-1:
			if column.Len() > 0 {
				s.Insert.Columns = append(s.Insert.Columns, column.String())
			}
			column.Reset()
		case s.IsName(i) || s.Is(i, "."):
			column.WriteString(s.Value(i))
		default:
			s.Insert.ColumnPattern = true
		}
	}
	return next
}

func (s *scanner) insertSettings(first int) (next int) {
	for i := first; s.load(i); i = s.after(i) {
		if i > first && s.IsAny(i, "VALUES", "FORMAT", "SELECT", "WITH") && !s.IsAny(i-1, ",", "=", ".") {
			break
		}
	}
	s.Insert.Settings, next = s.SettingsAt(first)
	return next
}

// insertQuery looks for the FORMAT clause that follows a query over input().
// The call itself may come earlier, in a WITH before the INSERT.
func (s *scanner) insertQuery(first int) {
	for i, depth := 0, 0; s.Insert.Select && s.load(i); i++ {
		depth += s.nesting(i)
		switch {
		case s.Is(i, "(") && s.IsName(i-1) && s.Value(i-1) == "input" && !s.IsAny(i-2, "INTO", "TABLE", "."):
			s.Insert.Input = true
		case s.Insert.Input && i > first && depth == 0 && s.isFormatClause(i-1):
			s.insertFormat(i)
			return
		}
	}
}

// operandExpected are the words after which "format" can only be a name.
var operandExpected = append(strings.Fields("SELECT DISTINCT BY ON USING JOIN CASE WHEN THEN ELSE INTERVAL WITH"), continuations...)

func (t *Text) isFormatClause(i int) bool {
	if !t.Is(i, "FORMAT") || !t.IsName(i+1) || t.IsAny(i+1, continuations...) || t.IsAny(i+1, "ASC", "DESC", "FORMAT", "SETTINGS") {
		return false
	}
	if t.At(i-1).Kind == Symbol {
		return t.nesting(i-1) < 0
	}
	return !t.IsAny(i-1, operandExpected...)
}

// insertFormat notes that data follows the format's name, after blanks and at
// most one line break.
func (s *scanner) insertFormat(name int) {
	data := strings.TrimLeft(s.SQL[s.At(name).End:], " \t\f")
	data = strings.TrimPrefix(strings.TrimPrefix(data, "\r"), "\n")
	s.Insert.Format, s.Insert.DataStart = s.Value(name), len(s.SQL)-len(data)
}

// SplitData returns an INSERT's text up to its data, and the data.
func (t *Text) SplitData() (head, data string) {
	if start := t.Insert.DataStart; start >= 0 {
		return t.SQL[:start], t.SQL[start:]
	}
	return t.SQL, ""
}

// HasData reports whether an INSERT's text holds its data, so that a native client sends no blocks.
func (t *Text) HasData() bool {
	_, data := t.SplitData()
	if !strings.EqualFold(t.Insert.Format, "Values") {
		return data != "" // even a blank line can be a row
	}
	if data = strings.TrimSpace(data); data == "" || data[0] == '(' {
		return data != ""
	}
	rest := Scan(data) // comments, most likely
	return len(rest.Tokens) > 0 && !rest.Is(0, ";")
}
