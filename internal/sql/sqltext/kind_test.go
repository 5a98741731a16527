package sqltext

import "testing"

func TestStatementsAreClassifiedOnTheSafeSide(t *testing.T) {
	type class struct {
		kind              Kind
		reads, keepsState bool
	}
	for want, statements := range map[class][]string{
		{Select, true, false}: {
			"select 1", "((SELECT 1) UNION ALL (SELECT 2))", "WITH 1 AS x SELECT x", "FROM t SELECT a",
			"\ufeff/* c */ -- d\nSELECT 1;", "SELECT insert, format FROM t",
		},
		{Explain, true, false}: {"EXPLAIN SELECT 1", "explain ast INSERT INTO t VALUES (1)"},
		{Insert, false, false}: {
			"INSERT INTO t VALUES (now())", "INSERT INTO t VALUES ('(SELECT 1)')", "INSERT INTO t FORMAT TSV (SELECT 1) PARALLEL WITH",
		},
		{Insert, true, false}: {
			"INSERT INTO t SELECT 1", "INSERT INTO t (SELECT 1)", "INSERT INTO t (a) (SELECT 1)", "WITH 1 AS x INSERT INTO t SELECT x",
			"INSERT INTO t VALUES ((SELECT count() FROM u))", "INSERT INTO t FORMAT Values (/* ' */ (SELECT 1))",
			"INSERT INTO FUNCTION file((SELECT p FROM u)) FORMAT CSV", "INSERT INTO t SETTINGS a = 1 (SELECT 1)",
		},
		{CreateAs, true, false}: {
			"CREATE TABLE t ENGINE = Log AS SELECT 1", "CREATE OR REPLACE TABLE t AS (SELECT 1)", "REPLACE TABLE t AS WITH 1 AS x SELECT x",
			"CREATE TABLE t AS FROM u SELECT a",
		},
		{CreateAs, true, true}: {"CREATE TEMPORARY TABLE t AS SELECT 1", "CREATE OR REPLACE TEMPORARY TABLE t AS SELECT 1"},
		{Definition, false, false}: {
			"CREATE VIEW v AS SELECT 1", "CREATE OR REPLACE VIEW v AS SELECT 1", "CREATE MATERIALIZED VIEW v TO t AS SELECT * FROM u",
			"ALTER TABLE v MODIFY QUERY SELECT 1", "CREATE FUNCTION f AS () -> (SELECT 1)",
		},
		{Definition, true, true}: {"CREATE TEMPORARY VIEW v AS SELECT 1"},
		{DDL, false, false}: {
			"CREATE TABLE t (a Int8, PROJECTION p (SELECT a ORDER BY a)) ORDER BY a", "CREATE TABLE t AS u", "DROP TABLE t", "TRUNCATE t",
			"ALTER TABLE t ADD COLUMN b Int8", "ALTER TABLE t MODIFY TTL d DELETE WHERE a IN u", "GRANT SELECT ON *.* TO u",
			"SYSTEM FLUSH LOGS", "OPTIMIZE TABLE t FINAL", "RENAME TABLE a TO b",
		},
		{DDL, false, true}:       {"CREATE TEMPORARY TABLE t (a Int8)"},
		{DDL, true, false}:       {"EXCHANGE TABLES a AND b", "RENAME TABLE a TO b, c TO a", "ALTER TABLE a REPLACE PARTITION 1 FROM b"},
		{Mutation, false, false}: {"UPDATE t SET a = 1 WHERE a IN (1, 2)", "ALTER TABLE t UPDATE a = 1 IN PARTITION 1 WHERE 1"},
		{Mutation, true, false}:  {"DELETE FROM t WHERE a = 1", "ALTER TABLE t DELETE WHERE 1", "ALTER TABLE t UPDATE a = 1 WHERE a IN u"},
		{Set, false, true}:       {"SET a = 1", "USE d", "USE {d:Identifier}", "SET ROLE r", "BEGIN TRANSACTION", "COMMIT", "rollback;"},
		{Kill, false, false}:     {"KILL QUERY WHERE query_id = 'a'"},
		{Show, false, false}:     {"SHOW TABLES FROM d", "DESC t", "DESCRIBE (SELECT * FROM t)", "EXISTS TABLE t", "CHECK GRANT SELECT(a) ON t"},
		{Show, true, false}:      {"SHOW TABLES WHERE name IN (SELECT a FROM t)"},
		{Other, false, true}:     {"", " -- nothing"},
		{Other, true, true}: {
			"count() FROM t", "exists(SELECT 1 FROM t)", "drop FROM t", "set, a FROM t", "system.one.dummy FROM t", "use IN t", "insert FROM t",
			"EXECUTE AS u SELECT 1", "EXECUTE AS u", "DROP TABLE a PARALLEL WITH CREATE TABLE b AS SELECT 1",
			"INSERT INTO a SELECT 1 PARALLEL WITH INSERT INTO b SELECT 2", "WATCH v",
		},
	} {
		for _, sql := range statements {
			text := Scan(sql)
			if got := (class{text.Kind, text.Reads, text.KeepsState}); got != want {
				t.Errorf("%q is %+v, want %+v", sql, got, want)
			}
		}
	}
}
