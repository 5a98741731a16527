// Package column finds where a column of ClickHouse's Native format ends,
// without decoding its values.
package column

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strconv"

	"chproxy-dedup/internal/wire"
)

// ErrUnknown is a type or an encoding whose size cannot be worked out.
var ErrUnknown = errors.New("the end of a column cannot be found")

// These bound the memory and stack that one column's description can take.
const (
	MaxTypeBytes = 4 << 20
	maxDepth     = 64
	maxLayouts   = 1 << 18
)

type kind uint8

const (
	fixed kind = iota
	text
	nullable
	array
	tuple
	dictionary
	variant
	indexed // a flattened Dynamic: an index per row, then each type's values
	dynamic // becomes variant or indexed when its prefix is read
	object  // becomes text or tuple when its prefix is read
)

// layout is how a type's values lie on the wire.
type layout struct {
	kind  kind
	width uint64 // of a fixed value
	parts []layout
}

var widths = map[string]uint64{
	"UInt8": 1, "Int8": 1, "Bool": 1, "Enum8": 1, "Nothing": 1,
	"UInt16": 2, "Int16": 2, "Date": 2, "Enum16": 2, "BFloat16": 2,
	"UInt32": 4, "Int32": 4, "Float32": 4, "Date32": 4, "DateTime": 4, "Time": 4, "IPv4": 4, "Decimal32": 4,
	"UInt64": 8, "Int64": 8, "Float64": 8, "DateTime64": 8, "Time64": 8, "Decimal64": 8,
	"UInt128": 16, "Int128": 16, "UUID": 16, "IPv6": 16, "Decimal128": 16,
	"UInt256": 32, "Int256": 32, "Decimal256": 32,
}

var aliases = map[string]string{
	"Point":           "Tuple(Float64, Float64)",
	"Ring":            "Array(Point)",
	"LineString":      "Array(Point)",
	"Polygon":         "Array(Ring)",
	"MultiLineString": "Array(LineString)",
	"MultiPolygon":    "Array(Polygon)",
	"Geometry":        "Variant(LineString, MultiLineString, MultiPolygon, Point, Polygon, Ring)",
	sharedVariant:     "String",
}

// walker skips one column. Its failures are the reader's sticky error.
type walker struct {
	*wire.Reader
	layouts int
}

// admit counts one more layout against the limits.
func (w *walker) admit(depth int) bool {
	if w.layouts++; depth > maxDepth || w.layouts > maxLayouts {
		w.Fail(ErrUnknown)
	}
	return w.Err() == nil
}

func (w *walker) unknown() layout {
	w.Fail(ErrUnknown)
	return layout{}
}

func (w *walker) parse(typeName []byte, depth int) layout {
	name, args, hasArgs := bytes.Cut(bytes.TrimSpace(typeName), []byte("("))
	args, closed := bytes.CutSuffix(args, []byte(")"))
	if !w.admit(depth) || hasArgs != closed {
		return w.unknown()
	}
	if width, ok := widths[string(name)]; ok {
		return layout{width: width}
	}
	if alias, ok := aliases[string(name)]; ok {
		return w.parse([]byte(alias), depth+1)
	}
	switch string(name) {
	case "String":
		return layout{kind: text}
	case "Dynamic":
		return layout{kind: dynamic}
	case "FixedString":
		return layout{width: w.number(args)}
	case "Nullable":
		return layout{kind: nullable, parts: []layout{w.parse(args, depth+1)}}
	case "Array":
		return arrayOf(w.parse(args, depth+1))
	case "LowCardinality":
		keys := w.parse(args, depth+1)
		if keys.kind == nullable { // NULL is a reserved index, not a mask
			keys = keys.parts[0]
		}
		return layout{kind: dictionary, parts: []layout{keys}}
	}
	if bytes.HasPrefix(name, []byte("Interval")) {
		return layout{width: 8}
	}
	return w.parseList(string(name), w.split(args), depth+1)
}

// parseList handles the types that take several arguments.
func (w *walker) parseList(name string, args [][]byte, depth int) layout {
	switch {
	case name == "Tuple" && len(args) == 0:
		return layout{width: 1}
	case name == "Tuple":
		return w.tupleOf(args, depth)
	case name == "Nested" && len(args) > 0, name == "Map" && len(args) == 2:
		return arrayOf(w.tupleOf(args, depth))
	case name == "SimpleAggregateFunction" && len(args) == 2:
		return w.parse(args[1], depth)
	case name == "Decimal" && len(args) > 0:
		return layout{width: decimalWidth(w.number(args[0]))}
	case name == "QBit" && len(args) == 2: // one bit plane for each bit of the element
		return layout{width: w.parse(args[0], depth).width * 8 * ((w.number(args[1]) + 7) / 8)}
	case name == "Variant":
		return w.variantOf(args, depth)
	case name == "JSON":
		return w.objectOf(args, depth)
	}
	return w.unknown()
}

func arrayOf(element layout) layout { return layout{kind: array, parts: []layout{element}} }

func (w *walker) tupleOf(elements [][]byte, depth int) layout {
	l := layout{kind: tuple}
	for _, element := range elements {
		_, typeName := cutName(element)
		l.parts = append(l.parts, w.parse(typeName, depth))
	}
	return l
}

// variantOf numbers the alternatives as the server does, by name.
func (w *walker) variantOf(names [][]byte, depth int) layout {
	slices.SortFunc(names, bytes.Compare)
	l := layout{kind: variant}
	for _, name := range names {
		l.parts = append(l.parts, w.parse(name, depth))
	}
	return l
}

// objectOf keeps a JSON type's typed paths, which travel in the order of their names.
func (w *walker) objectOf(args [][]byte, depth int) layout {
	type typedPath struct{ name, typeName []byte }
	var paths []typedPath
	for _, arg := range args {
		name, typeName := cutName(arg)
		if len(name) == 0 || string(name) == "SKIP" { // a limit such as max_dynamic_paths=8, or no path
			continue
		}
		if bytes.ContainsRune(name, '\\') { // escapes would change the order
			return w.unknown()
		}
		paths = append(paths, typedPath{bytes.Trim(name, "`"), typeName})
	}
	slices.SortFunc(paths, func(a, b typedPath) int { return bytes.Compare(a.name, b.name) })
	l := layout{kind: object}
	for _, path := range paths {
		l.parts = append(l.parts, w.parse(path.typeName, depth))
	}
	return l
}

func decimalWidth(precision uint64) uint64 {
	switch {
	case precision <= 9:
		return 4
	case precision <= 18:
		return 8
	case precision <= 38:
		return 16
	}
	return 32
}

func (w *walker) number(digits []byte) uint64 {
	n, err := strconv.ParseUint(string(bytes.TrimSpace(digits)), 10, 32)
	if err != nil {
		w.Fail(ErrUnknown)
	}
	return n
}

// split cuts a list of arguments at its commas.
func (w *walker) split(list []byte) [][]byte {
	var args [][]byte
	start := 0
	for i, c := range outermost(list) {
		if c == ',' && w.admit(0) {
			args = append(args, bytes.TrimSpace(list[start:i]))
			start = i + 1
		}
	}
	if last := bytes.TrimSpace(list[start:]); len(last) > 0 {
		args = append(args, last)
	}
	return args
}

// cutName separates "name Type". The name is empty if there is only a type.
func cutName(element []byte) (name, typeName []byte) {
	for i, c := range outermost(element) {
		if c == ' ' {
			return element[:i], element[i+1:]
		}
	}
	return nil, element
}

// outermost yields the bytes that are outside all quotes and brackets.
func outermost(s []byte) iter.Seq2[int, byte] {
	return func(yield func(int, byte) bool) {
		var quote byte
		for i, depth := 0, 0; i < len(s); i++ {
			switch c := s[i]; {
			case quote != 0 && c == '\\':
				i++
			case quote != 0:
				if c == quote {
					quote = 0
				}
			case c == '\'' || c == '`' || c == '"':
				quote = c
			case c == '(':
				depth++
			case c == ')':
				depth--
			case depth == 0 && !yield(i, c):
				return
			}
		}
	}
}
