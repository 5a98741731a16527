package datatype

import (
	"strconv"

	"chproxy-dedup/internal/sql/sqltext"
)

// maxDepth is the nesting of brackets beyond which a type is Unknown.
const maxDepth = 100

// Parse accepts any text. An empty one gives the zero Type.
func Parse(name string) Type {
	if class, plain := classes[name]; plain && class&(Geometry|Array|Map|State) == 0 {
		return Type{SQL: name, Family: name, Class: class}
	}
	if name == "" {
		return Type{}
	}
	text := sqltext.Scan(name)
	if text.Depth > maxDepth {
		return Type{SQL: name, Class: Unknown}
	}
	return parse(text, span{0, len(text.Tokens)})
}

// span is the tokens from first up to, but without, end.
type span struct{ first, end int }

func parse(text *sqltext.Text, s span) Type {
	t := Type{Family: text.Raw(s.first)}
	args, wellFormed := arguments(text, s)
	switch {
	case !wellFormed:
		t = Type{Class: Unknown}
	case t.Family == "Nullable" && len(args) == 1:
		t = parse(text, args[0])
		t.Nullable = true
	case t.Family == "LowCardinality" && len(args) == 1:
		t = parse(text, args[0])
		t.LowCardinality = true
	case t.Family == "SimpleAggregateFunction" && len(args) == 2:
		t = parse(text, args[1])
		t.readFunction(text, args[0])
	default:
		t.Class = classOf(t.Family)
		t.readArguments(text, args)
	}
	if s.first < s.end {
		t.SQL = text.SQL[text.At(s.first).Start:text.At(s.end-1).End]
	}
	return t
}

// arguments splits what is in the brackets after a family's name.
func arguments(text *sqltext.Text, s span) (args []span, wellFormed bool) {
	if s.end-s.first == 1 {
		return nil, text.IsName(s.first)
	}
	if !text.IsName(s.first) || !text.Is(s.first+1, "(") || text.Closing(s.first+1) != s.end-1 {
		return nil, false
	}
	first := s.first + 2
	for i := first; i < s.end; i++ {
		if text.IsAny(i, "(", "[") {
			i = text.Closing(i)
		} else if i > first && (i == s.end-1 || text.Is(i, ",")) {
			args, first = append(args, span{first, i}), i+1
		}
	}
	return args, true
}

func (t *Type) readFunction(text *sqltext.Text, call span) {
	t.Function, t.Parameters = text.Raw(call.first), text.SQL[text.At(call.first).End:text.At(call.end-1).End]
}

func (t *Type) readArguments(text *sqltext.Text, args []span) {
	if t.Is(Geometry) {
		t.Elements = []Type{Parse("Float64")}
	}
	for _, arg := range args {
		last := arg.end - 1
		switch {
		case t.Is(JSON | Dynamic | Unknown): // limits and typed paths
		case text.At(last).Kind == sqltext.Number:
			number, _ := strconv.Atoi(text.Raw(last)) // the server printed it from an integer
			if text.Is(last-1, "-") {
				number = -number
			}
			t.Numbers = append(t.Numbers, number)
		case t.Is(Instant):
			t.Zone = text.Value(arg.first)
		case t.Is(State) && t.Function == "":
			t.readFunction(text, arg)
		case t.Is(Tuple|Nested) && last > arg.first && text.IsName(arg.first+1):
			element := parse(text, span{arg.first + 1, arg.end})
			element.Field = text.Value(arg.first)
			t.Elements = append(t.Elements, element)
		case !t.Is(Enum):
			t.Elements = append(t.Elements, parse(text, arg))
		}
	}
}
