// Package datatype parses the names of ClickHouse's data types, as the server prints them.
package datatype

import (
	"slices"
	"strconv"
	"strings"
)

// Class is a set of families of types. Join classes with |.
type Class uint32

// Each type has one of these classes.
const (
	// Unknown is a name that this package does not know, or cannot parse.
	Unknown Class = 1 << iota
	Unsigned
	Signed
	Bool
	Float
	Decimal
	String
	FixedString
	Date
	Date32
	DateTime
	DateTime64
	TimeOfDay
	Interval
	UUID
	IP
	Enum
	Array
	Map
	Tuple
	Nested
	// Geometry is Point, Polygon and the like, which consist of floats.
	Geometry
	Variant
	Dynamic
	JSON
	// State is AggregateFunction. A SimpleAggregateFunction has the class of its values.
	State
	Nothing

	Integer  = Unsigned | Signed
	Number   = Integer | Float | Decimal
	Text     = String | FixedString
	Day      = Date | Date32
	Instant  = DateTime | DateTime64
	Calendar = Day | Instant
)

// Type is a parsed type. Nullable, LowCardinality and SimpleAggregateFunction are
// properties of the type inside them. The zero value has no class, and stands for no type at all.
type Type struct {
	// SQL is the whole name, and Family the word inside the wrappers, such as UInt8 or Array.
	SQL, Family              string
	Class                    Class
	Nullable, LowCardinality bool
	// Function is the aggregate of an AggregateFunction or SimpleAggregateFunction, without its parameters.
	Function string
	// Parameters are that aggregate's, with their brackets, as in (0.5, 0.9).
	Parameters string
	// Elements are the types inside an Array, Map, Tuple, Nested or Variant, or the arguments of a State.
	Elements []Type
	// Field is the name of an element of a Tuple or Nested.
	Field string
	// Numbers are a Decimal's precision and scale, a DateTime64's precision, a FixedString's length or an Enum's values.
	Numbers []int
	// Zone is the time zone, if the type has one of its own.
	Zone string
}

// Is reports whether the type is of one of the classes.
func (t Type) Is(classes Class) bool { return t.Class&classes != 0 }

// Contains reports whether the type, or one at any depth inside it, is of one of the classes.
func (t Type) Contains(classes Class) bool {
	return t.Any(func(inner Type) bool { return inner.Is(classes) })
}

// Any reports whether the test holds for the type, or for one at any depth inside it.
func (t Type) Any(test func(Type) bool) bool {
	return test(t) || slices.ContainsFunc(t.Elements, func(element Type) bool { return element.Any(test) })
}

// HoldsNull reports whether a value of the type can be NULL.
func (t Type) HoldsNull() bool { return t.Nullable || t.Is(Variant|Dynamic) }

// Simple reports whether the type is a SimpleAggregateFunction.
func (t Type) Simple() bool { return t.Function != "" && !t.Is(State) }

// Bits returns the width of an integer or a float, and otherwise 0.
func (t Type) Bits() int {
	if !t.Is(Integer | Float) {
		return 0
	}
	bits, _ := strconv.Atoi(strings.TrimLeft(t.Family, "UIntBFloa")) // classOf knows only names that end in a width
	return bits
}

func classOf(family string) Class {
	if class, known := classes[family]; known {
		return class
	}
	if strings.HasPrefix(family, "Interval") {
		return Interval
	}
	return Unknown
}

var classes = func() map[string]Class {
	byFamily := map[string]Class{}
	for class, families := range map[Class]string{
		Unsigned: "UInt8 UInt16 UInt32 UInt64 UInt128 UInt256", Signed: "Int8 Int16 Int32 Int64 Int128 Int256",
		Bool: "Bool", Float: "Float32 Float64 BFloat16", Decimal: "Decimal Decimal32 Decimal64 Decimal128 Decimal256",
		String: "String", FixedString: "FixedString", UUID: "UUID", IP: "IPv4 IPv6", Enum: "Enum Enum8 Enum16",
		Date: "Date", Date32: "Date32", DateTime: "DateTime", DateTime64: "DateTime64", TimeOfDay: "Time Time64",
		Array: "Array QBit", Map: "Map", Tuple: "Tuple", Nested: "Nested",
		Geometry: "Point MultiPoint Ring LineString MultiLineString Polygon MultiPolygon Geometry",
		Variant:  "Variant", Dynamic: "Dynamic", JSON: "JSON Object", State: "AggregateFunction", Nothing: "Nothing",
	} {
		for family := range strings.FieldsSeq(families) {
			byFamily[family] = class
		}
	}
	return byFamily
}()
