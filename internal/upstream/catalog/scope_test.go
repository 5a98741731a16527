package catalog

import (
	"testing"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/sql/sqltext"
)

func TestAStatementChangesTheTablesThatItNames(t *testing.T) {
	const (
		nothing = iota
		rows
		dependents
		definition
	)
	for sql, want := range map[string]int{
		"DROP TABLE x, d.t":       definition,
		"EXCHANGE TABLES x AND t": definition,
		"RENAME TABLES x TO t":    definition,
		"TRUNCATE TABLES FROM d":  rows,
		"RENAME TABLE x TO `t`":   definition,
		"ALTER TABLE t ON CLUSTER c DELETE WHERE 1, DROP COLUMN a": definition,
		"ALTER TABLE d.t (ADD COLUMN a UInt8)":                     definition,
		"CREATE OR REPLACE TABLE d.t AS SELECT 1":                  definition,
		"DROP DATABASE d":                                                       definition,
		"DROP TABLE {name:Identifier}":                                          definition,
		"DROP TABLE {other:Identifier}":                                         nothing,
		"DROP TABLE a PARALLEL WITH DROP TABLE t":                               definition,
		"DROP TABLE a PARALLEL WITH DROP TABLE b":                               nothing,
		"CREATE INDEX IF NOT EXISTS i ON t (a) TYPE minmax":                     definition,
		"CREATE OR REPLACE DEFINER = u SQL SECURITY DEFINER VIEW t AS SELECT 1": definition,
		"RENAME DATABASE x TO d":                                                definition,
		"RENAME TABLE a TO b, c TO t":                                           definition,
		"DROP TABLE IF EXISTS t SYNC":                                           definition,
		"ALTER TABLE v MODIFY QUERY SELECT * FROM t":                            dependents,
		"SYSTEM REFRESH VIEW d.t":                                               rows,
		"UPDATE t SET a = 1 WHERE 1":                                            rows,
		"CREATE OR REPLACE TEMPORARY TABLE t (a UInt8)":                         nothing,
		"DROP TEMPORARY TABLE t":                                                nothing,
		"TRUNCATE TEMPORARY TABLE t":                                            nothing,
		"ALTER TABLE x ADD COLUMN d.t UInt8 AFTER t":                            nothing,
		"DELETE FROM x WHERE t = 1":                                             nothing,
		"CREATE VIEW x AS SELECT * FROM t":                                      nothing,
		"t + 1":                                                                 nothing,
		"CREATE FUNCTION f AS x -> x":                                           definition,
		"CREATE MATERIALIZED VIEW v TO x AS SELECT 1 FROM (SELECT 1 FROM d.t)":  dependents,
		"ALTER TABLE x MOVE PARTITION 1 TO TABLE d.t":                           rows,
		"ALTER TABLE d.t DROP PARTITION 1":                                      rows,
		"DELETE FROM t WHERE 1":                                                 rows,
		"TRUNCATE ALL TABLES FROM d":                                            rows,
		"TRUNCATE d.t":                                                          rows,
		"REVOKE SELECT ON x FROM u":                                             rows,
		"DROP TABLE e.t":                                                        nothing,
		"DROP DATABASE t":                                                       nothing,
		"CREATE TABLE x (t UInt8) ENGINE = Memory":                              nothing,
		"CREATE TABLE x AS SELECT * FROM d.t":                                   nothing,
		"SYSTEM FLUSH LOGS":                                                     nothing,
	} {
		stmt := &statement.Statement{Database: "d", Params: map[string]string{"name": "t", "other": "x"}}
		s, table, got := new(Catalog).scopeOf(t.Context(), stmt, sqltext.Scan(sql)), Name{Database: "d", Table: "t"}, nothing
		switch {
		case s.tables.has(table) && s.redefines:
			got = definition
		case s.tables.has(table):
			got = rows
		case s.sources.has(table):
			got = dependents
		}
		if got != want {
			t.Errorf("%s: %d, want %d", sql, got, want)
		}
	}
}
