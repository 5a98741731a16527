package datatype

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func describe(t Type) string {
	words := []string{t.Field, t.Family, t.Function, t.Zone}
	if t.Nullable {
		words = append(words, "null")
	}
	if t.LowCardinality {
		words = append(words, "low")
	}
	if t.Numbers != nil {
		words = append(words, fmt.Sprint(t.Numbers))
	}
	for _, element := range t.Elements {
		words = append(words, "<"+describe(element)+">")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

func TestATypeIsTakenApart(t *testing.T) {
	for _, c := range []struct {
		name  string
		class Class
		want  string
	}{
		{"UInt8", Unsigned, "UInt8"},
		{"IntervalDay", Interval, "IntervalDay"},
		{"LowCardinality(Nullable(String))", String, "String null low"},
		{"Decimal(38, 2)", Decimal, "Decimal [38 2]"},
		{"DateTime64(3, 'Asia/Tokyo')", DateTime64, "DateTime64 Asia/Tokyo [3]"},
		{"Enum8('Float, (' = -1, 'Nullable(' = 0)", Enum, "Enum8 [-1 0]"},
		{"SimpleAggregateFunction(anyLast, Nullable(Date))", Date, "Date anyLast null"},
		{"AggregateFunction(1, quantiles(0.5, 0.9), Float32)", State, "AggregateFunction quantiles [1] <Float32>"},
		{"AggregateFunction(count)", State, "AggregateFunction count"},
		{"Map(String, Array(Tuple(\n `Float 64` UInt8, Date Date)))", Map, "Map <String> <Array <Tuple <Float 64 UInt8> <Date Date>>>"},
		{"Tuple(UInt8, Nullable(Int8))", Tuple, "Tuple <UInt8> <Int8 null>"},
		{"JSON(max_dynamic_paths = 8, a.b UInt32, SKIP c)", JSON, "JSON"},
		{"Polygon", Geometry, "Polygon <Float64>"},
		{"Quaternion(8)", Unknown, "Quaternion"},
		{"Array(UInt8", Unknown, ""},
		{strings.Repeat("Array(", 1000) + "UInt8" + strings.Repeat(")", 1000), Unknown, ""},
		{"", 0, ""},
	} {
		if got := Parse(c.name); got.Class != c.class || describe(got) != c.want || got.SQL != c.name {
			t.Errorf("%.60s: got class %b and %q", c.name, got.Class, describe(got))
		}
	}
}

func TestANameInsideATypeIsNotTakenForAType(t *testing.T) {
	for name, want := range map[string]bool{
		"Tuple(Floating UInt8)": false, "Enum8('Float64' = 1)": false, "Array(Tuple(a BFloat16))": true, "Ring": true, "QBit(Float32, 8)": true,
	} {
		if Parse(name).Contains(Float) != want {
			t.Errorf("%s contains a float: got %t", name, !want)
		}
	}
	if got := []int{Parse("Nullable(UInt128)").Bits(), Parse("BFloat16").Bits(), Parse("Date32").Bits()}; !slices.Equal(got, []int{128, 16, 0}) {
		t.Errorf("got the widths %v", got)
	}
}
