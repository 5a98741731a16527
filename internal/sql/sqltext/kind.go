package sqltext

import "strings"

// Kind is what a statement does.
type Kind uint8

// The kinds of statement.
const (
	// Other is anything not recognised, and may do anything. It covers EXECUTE
	// AS, PARALLEL WITH, and a SELECT without its keyword (implicit_select).
	Other      Kind = iota
	Select          // also in parentheses, after WITH, or with FROM first
	Explain         // of any statement
	Insert          // also after WITH
	CreateAs        // CREATE or REPLACE [TEMPORARY] TABLE filled from a query
	Definition      // stores a query for later: a view, MODIFY QUERY, a function, a row policy
	DDL             // any other change to tables, users or the server
	Mutation        // UPDATE, DELETE and their ALTER forms
	Set             // SET, USE and transaction control
	Kill
	Show // SHOW, DESCRIBE, EXISTS and CHECK
)

var kindNames = [...]string{"other", "select", "explain", "insert", "create_as", "definition", "ddl", "mutation", "set", "kill", "show"}

func (k Kind) String() string { return kindNames[k] }

// ReadOnly reports that running such a statement twice does no harm.
func (k Kind) ReadOnly() bool { return k == Select || k == Explain || k == Show }

// ChangesSchema reports that tables, functions or grants may differ afterwards.
// An ALTER can mix a mutation with other commands.
func (k Kind) ChangesSchema() bool {
	return k == CreateAs || k == Definition || k == DDL || k == Mutation || k == Other
}

// opening is how a statement starts. ClickHouse reserves no word, so under
// implicit_select "drop FROM t" reads a column: the second word decides.
type opening struct {
	kind   Kind
	second []string // nil for any name that cannot continue an expression
}

var objects = strings.Fields(`TABLE TABLES TEMPORARY DATABASE VIEW MATERIALIZED LIVE WINDOW DICTIONARY DICTIONARIES FUNCTION
	INDEX UNIQUE USER ROLE ROW MASKING POLICY QUOTA SETTINGS PROFILE NAMED WORKLOAD RESOURCE ALL SQL DEFINER`)

var openings = map[string]opening{
	"CREATE":   {DDL, append([]string{"OR"}, objects...)},
	"ATTACH":   {DDL, objects},
	"REPLACE":  {DDL, objects},
	"ALTER":    {DDL, objects},
	"DROP":     {DDL, objects},
	"DETACH":   {DDL, objects},
	"UNDROP":   {DDL, objects},
	"RENAME":   {DDL, objects},
	"EXCHANGE": {DDL, objects},
	"OPTIMIZE": {DDL, objects},
	"MOVE":     {DDL, objects},
	"BACKUP":   {DDL, objects},
	"RESTORE":  {DDL, objects},
	"TRUNCATE": {kind: DDL},
	"GRANT":    {kind: DDL},
	"REVOKE":   {kind: DDL},
	"SYSTEM":   {kind: DDL},
	"UPDATE":   {kind: Mutation},
	"DELETE":   {Mutation, []string{"FROM"}},
	"SET":      {kind: Set},
	"USE":      {kind: Set},
	"BEGIN":    {Set, []string{"TRANSACTION"}},
	"START":    {Set, []string{"TRANSACTION"}},
	"KILL":     {Kill, []string{"QUERY", "MUTATION", "TRANSACTION", "PART_MOVE_TO_SHARD"}},
	"SHOW":     {kind: Show},
	"DESC":     {kind: Show},
	"DESCRIBE": {kind: Show},
	"EXISTS":   {kind: Show},
	"CHECK":    {Show, []string{"TABLE", "ALL", "DATABASE", "GRANT"}},
}

// continuations are the words that may follow a column's name in a SELECT.
var continuations = strings.Fields(`FROM AS AND OR IN NOT GLOBAL IS LIKE ILIKE REGEXP BETWEEN DIV MOD
	WHERE PREWHERE GROUP HAVING QUALIFY ORDER LIMIT UNION EXCEPT INTERSECT`)

func (t *Text) classify() {
	t.Kind = t.kind()
	if t.Kind != Insert {
		t.Insert = nil
	}
	switch t.Kind {
	case Select, Explain, CreateAs, Other:
		t.Reads = len(t.Tokens) > 0
	case Definition:
		t.Reads = t.isTemporaryView()
	case Insert:
		t.Reads = t.Insert.Select || t.hasSubquery()
	case Mutation:
		t.Reads = t.hasSubquery() || t.hasTableAfterIn() || t.hasCall() || t.hasWord("DELETE")
	case DDL:
		t.Reads = t.Is(0, "EXCHANGE") || t.Is(0, "RENAME") && t.hasWord(",") || t.Is(0, "ALTER") && t.hasWord("REPLACE")
	case Show, Kill:
		t.Reads = !t.IsAny(0, "DESC", "DESCRIBE") && t.hasSubquery()
	}
	t.KeepsState = t.Kind == Other || t.Kind == Set || t.Kind.ChangesSchema() && t.hasWord("TEMPORARY")
}

func (t *Text) kind() Kind {
	switch {
	case t.isParallel():
		return Other
	case t.Is(0, "EXPLAIN"):
		return Explain
	case t.Insert != nil && t.IsAny(0, "INSERT", "WITH"):
		return Insert
	case t.startsQuery(0):
		return Select
	case t.IsAny(0, "COMMIT", "ROLLBACK") && (t.At(1).Kind == End || t.Is(1, ";")):
		return Set
	case t.IsAny(0, "DESC", "DESCRIBE") && t.startsQuery(1):
		return Show
	}
	start, known := openings[strings.ToUpper(t.Raw(0))]
	switch {
	case !known || !t.secondWordFits(start):
		return Other
	case t.IsAny(0, "CREATE", "ATTACH", "REPLACE"):
		return t.createKind()
	case t.Is(0, "ALTER"):
		return t.alterKind()
	}
	return start.kind
}

func (t *Text) secondWordFits(start opening) bool {
	if start.second != nil {
		return t.IsAny(1, start.second...)
	}
	return t.Is(1, "{") || t.IsName(1) && !t.IsAny(1, continuations...)
}

// startsQuery reports whether a SELECT begins at token i, in any parentheses.
func (t *Text) startsQuery(i int) bool {
	for t.Is(i, "(") {
		i++
	}
	return t.IsAny(i, "SELECT", "WITH", "FROM")
}

func (t *Text) isParallel() bool {
	for i := range t.Tokens {
		if t.Is(i, "PARALLEL") && t.Is(i+1, "WITH") {
			return true
		}
	}
	return false
}

// createdObject returns the token that says what CREATE makes.
func (t *Text) createdObject() int {
	object := 1
	for t.IsAny(object, "OR", "REPLACE", "TEMPORARY") {
		object++
	}
	return object
}

func (t *Text) isTemporaryView() bool {
	object := t.createdObject()
	return t.Is(object-1, "TEMPORARY") && t.Is(object, "VIEW")
}

func (t *Text) createKind() Kind {
	switch object := t.createdObject(); {
	case t.IsAny(object, "VIEW", "MATERIALIZED", "LIVE", "WINDOW", "SQL", "DEFINER", "FUNCTION", "DICTIONARY", "ROW", "POLICY"):
		return Definition
	case t.Is(object, "TABLE") && t.isFilledFromQuery():
		return CreateAs
	}
	return DDL
}

// isFilledFromQuery looks outside brackets, since projections have a SELECT too.
func (t *Text) isFilledFromQuery() bool {
	for i := 0; i < len(t.Tokens); i = t.Closing(i) + 1 {
		if t.Is(i, "AS") && t.startsQuery(i+1) {
			return true
		}
	}
	return false
}

func (t *Text) alterKind() Kind {
	for i := range t.Tokens {
		switch {
		case t.Is(i, "MODIFY") && t.Is(i+1, "QUERY"):
			return Definition
		case t.Is(i, "MODIFY") && t.Is(i+1, "TTL"): // has a DELETE WHERE of its own
			return DDL
		case t.Is(i, "DELETE") && t.IsAny(i+1, "WHERE", "IN"), t.Is(i, "UPDATE") && t.IsName(i+1):
			return Mutation
		}
	}
	return DDL
}

// hasSubquery reports a query inside brackets.
func (t *Text) hasSubquery() bool {
	depth := 0
	for i := range t.Tokens {
		if depth += t.nesting(i); depth > 0 && t.Is(i, "SELECT") || t.Is(i-1, "(") && t.IsAny(i, "FROM", "WITH") {
			return true
		}
	}
	return false
}

// hasCall finds a name before a bracket, which may be a SQL function with a subquery in it.
func (t *Text) hasCall() bool {
	for i := range t.Tokens {
		if t.IsName(i) && t.Is(i+1, "(") && !t.IsAny(i, "WHERE", "IN", "AND", "OR", "NOT") {
			return true
		}
	}
	return false
}

// hasTableAfterIn finds "x IN name" and "x IN (name)".
func (t *Text) hasTableAfterIn() bool {
	for i := range t.Tokens {
		if !t.Is(i, "IN") || t.Is(i+1, "PARTITION") {
			continue
		}
		operand := i + 1
		for t.Is(operand, "(") {
			operand++
		}
		if t.IsName(operand) || t.Is(operand, "{") {
			return true
		}
	}
	return false
}

func (t *Text) hasWord(word string) bool {
	for i := range t.Tokens {
		if t.Is(i, word) {
			return true
		}
	}
	return false
}
