package syntax

import "chproxy-dedup/internal/sql/sqltext"

// TableName is a table as a statement names it. Database is absent if the session decides.
type TableName struct{ Database, Table Ident }

// Write is what a statement that is no INSERT says about the table that it fills or changes.
type Write struct {
	Table TableName
	// Cluster is that of ON CLUSTER.
	Cluster Ident
	// Deletes has one entry for DELETE FROM, and one for each DELETE of an ALTER.
	Deletes []Delete
	// Alter is set by ALTER TABLE, and Mixed if that has other commands than DELETE.
	Alter, Mixed bool
	Swaps        []Swap
}

// Delete removes the rows that pass a condition.
type Delete struct {
	Where       *Expr
	InPartition bool
}

// Swap gives a name the rows of another table, as EXCHANGE, RENAME and REPLACE PARTITION do.
type Swap struct {
	Name, From TableName
	// Partitions says that only some partitions are replaced.
	Partitions bool
}

// write reads the statement's own clauses, whose subqueries the first pass has found.
func (b *builder) write() (w Write) {
	switch {
	case b.Kind == sqltext.CreateAs:
		i := b.Split(b.Whole(), "TABLE")[0].End + 1
		if b.Is(i, "IF") && b.Is(i+1, "NOT") {
			i += 3
		}
		w.Table, _ = b.tableName(i)
	case b.Kind != sqltext.Mutation && b.Kind != sqltext.DDL:
	case b.Is(0, "UPDATE"):
		w.Table, _ = b.tableName(1)
	case b.Is(0, "DELETE"):
		w.Deletes = b.deleteWhere(b.afterTarget(&w))
	case b.Is(0, "ALTER") && b.Is(1, "TABLE"):
		w.Alter = true
		for _, command := range b.Split(b.afterTarget(&w), ",") {
			b.alterCommand(&w, command)
		}
	case b.IsAny(0, "EXCHANGE", "RENAME") && b.IsAny(1, "TABLE", "TABLES"):
		w.Swaps = b.renames(Span{2, len(b.Tokens)})
	}
	return w
}

// afterTarget reads the table that is the third word, and returns what follows it up to the statement's settings.
func (b *builder) afterTarget(w *Write) Span {
	var rest Span
	if w.Table, rest.First = b.tableName(2); b.Is(rest.First, "ON") && b.Is(rest.First+1, "CLUSTER") {
		w.Cluster, rest.First = b.identAt(rest.First+2), b.After(rest.First+2)
	}
	for rest.End = rest.First; rest.End < len(b.Tokens); rest.End = b.After(rest.End) {
		i := rest.End
		endsText := i+2 >= len(b.Tokens) || b.IsAny(i+2, ";", "SETTINGS")
		if b.Is(i, ";") || b.IsName(i+1) && (b.Is(i, "SETTINGS") && b.Is(i+2, "=") || b.Is(i, "FORMAT") && endsText) {
			break
		}
	}
	return rest
}

func (b *builder) alterCommand(w *Write, command Span) {
	if b.Is(command.First, "(") && b.After(command.First) == command.End {
		command = b.Inside(command.First)
	}
	if b.Is(command.First, "DELETE") {
		w.Deletes = append(w.Deletes, b.deleteWhere(Span{command.First + 1, command.End})...)
		return
	}
	w.Mixed = true
	if parts := b.Split(command, "FROM"); b.Is(command.First, "REPLACE") && len(parts) == 2 {
		from, _ := b.tableName(parts[1].First)
		w.Swaps = append(w.Swaps, Swap{Name: w.Table, From: from, Partitions: true})
	}
}

// deleteWhere reads [IN PARTITION p] WHERE condition. It returns nothing for text that the server will reject.
func (b *builder) deleteWhere(span Span) []Delete {
	parts := b.Split(span, "WHERE")
	if len(parts) < 2 || parts[1].First == span.End {
		return nil
	}
	return []Delete{{Where: b.root(Span{parts[1].First, span.End}), InPartition: !parts[0].Empty()}}
}

// renames returns a swap for each name that one table gives up and another takes.
func (b *builder) renames(span Span) (swaps []Swap) {
	vacated := map[string]bool{}
	for _, pair := range b.Split(span, ",") {
		if b.Is(pair.First, "IF") && b.Is(pair.First+1, "EXISTS") {
			pair.First += 2
		}
		from, keyword := b.tableName(pair.First)
		to, _ := b.tableName(keyword + 1)
		if b.Is(0, "EXCHANGE") {
			swaps = append(swaps, Swap{Name: from, From: to}, Swap{Name: to, From: from})
		} else if vacated[to.Table.Text] {
			swaps = append(swaps, Swap{Name: to, From: from})
		}
		vacated[from.Table.Text] = true
	}
	return swaps
}

// tableName also returns the token after the name.
func (b *builder) tableName(i int) (TableName, int) {
	if dot := b.After(i); b.Is(dot, ".") {
		return TableName{b.identAt(i), b.identAt(dot + 1)}, b.After(dot + 1)
	}
	return TableName{Table: b.identAt(i)}, b.After(i)
}
