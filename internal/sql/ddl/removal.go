package ddl

import (
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/internal/sql/syntax"
)

// Partition is what follows that keyword, as SQL. The zero value stands for every partition.
type Partition struct{ ID, Value string }

// Deletion is a mutation that deletes rows.
type Deletion struct {
	Partition Partition
	Where     string
}

// ParseDeletion takes a command as system.mutations prints it, and reports false if it is no deletion.
func ParseDeletion(command string) (_ Deletion, ok bool) {
	text := sqltext.Scan(command)
	first, end := 0, len(text.Tokens)
	if text.Is(0, "(") && text.Closing(0) == end-1 {
		first, end = 1, end-1
	}
	switch {
	case text.Is(first, "DELETE"):
		first++
	case spells(text, first, "UPDATE", "_row_exists", "=", "0"):
		first += 4
	default:
		return Deletion{}, false
	}
	where := nextWord(text, first, "WHERE")
	if where >= end-1 {
		return Deletion{}, false
	}
	deletion := Deletion{Where: between(text, syntax.Span{First: where + 1, End: end})}
	if spells(text, first, "IN", "PARTITION") {
		deletion.Partition = partitionAt(text, syntax.Span{First: first + 2, End: where})
		return deletion, true
	}
	return deletion, where == first
}

// Alter is an ALTER TABLE statement.
type Alter struct {
	Database, Table string // Database is empty if the statement names none
	// Vacated are the partitions whose rows it moves to another table, or replaces.
	Vacated []Partition
}

// ParseAlter also takes the start of a statement, up to the table's name.
func ParseAlter(sql string) Alter {
	text := sqltext.Scan(sql)
	alter := Alter{Table: text.Value(2)}
	if text.Is(3, ".") {
		alter.Database, alter.Table = alter.Table, text.Value(4)
	}
	for i := range text.Tokens {
		end := len(text.Tokens)
		switch {
		case spells(text, i, "MOVE", "PARTITION"):
			if to := nextWord(text, i, "TO"); text.Is(to+1, "TABLE") {
				end = to
			}
		case spells(text, i, "REPLACE", "PARTITION"):
			end = nextWord(text, i, "FROM")
		}
		if end < len(text.Tokens) {
			alter.Vacated = append(alter.Vacated, partitionAt(text, syntax.Span{First: i + 2, End: end}))
		}
	}
	return alter
}

func partitionAt(text *sqltext.Text, span syntax.Span) Partition {
	switch {
	case text.Is(span.First, "ALL"):
		return Partition{}
	case text.Is(span.First, "ID"):
		span.First++
		return Partition{ID: between(text, span)}
	}
	return Partition{Value: between(text, span)}
}

func spells(text *sqltext.Text, first int, words ...string) bool {
	for i, word := range words {
		if !text.Is(first+i, word) {
			return false
		}
	}
	return true
}

// nextWord finds a keyword outside brackets. It returns the number of tokens if there is none.
func nextWord(text *sqltext.Text, from int, word string) int {
	for i := from; i < len(text.Tokens); i++ {
		if text.Is(i, word) {
			return i
		}
		if text.IsAny(i, "(", "[") {
			i = text.Closing(i)
		}
	}
	return len(text.Tokens)
}

func between(text *sqltext.Text, span syntax.Span) string {
	if span.First >= span.End {
		return ""
	}
	return text.SQL[text.At(span.First).Start:text.At(span.End-1).End]
}
