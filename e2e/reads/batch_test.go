package reads_test

import (
	"fmt"
	"strings"
	"testing"
)

const (
	martRules   = `  - {match: "@.mart*", deleted: gone}` + "\n" + allExact
	plainEngine = "MergeTree ORDER BY k"
	updatedMart = "(1,'new'),(3,'old')"
)

// firstSteps take a batch's keys out of mart. Those that copy leave the rest in mart_next.
var firstSteps = []string{
	"DELETE FROM mart WHERE (k) IN (SELECT k FROM %s)",
	"DELETE FROM mart WHERE k IN (SELECT k FROM (SELECT * FROM %s))",
	"DELETE FROM mart WHERE k IN (SELECT 99 UNION ALL SELECT k FROM %s)",
	"DELETE FROM mart WHERE k IN (SELECT k FROM %s) AND v NOT IN (7, 8)",
	"DELETE FROM mart WHERE has((SELECT groupArray(k) FROM %s), k)",
	"INSERT INTO mart_next SELECT k, s, v, gone FROM mart WHERE (k) NOT IN (SELECT k FROM %s)",
	"INSERT INTO mart_next SELECT m.* FROM mart AS m LEFT ANTI JOIN %s AS b USING k",
	"INSERT INTO mart_next WITH b AS (SELECT k FROM %s) SELECT * FROM mart WHERE k NOT IN (SELECT k FROM b)",
	"INSERT INTO mart_next WITH b AS (SELECT k FROM %s) SELECT * FROM mart WHERE k NOT IN b",
}

// fillMart makes a mart of three keys, and a batch that changes the first and deletes the second.
func (l *lab) fillMart(martEngine, batch, batchEngine string) {
	l.want("CREATE OR REPLACE TABLE mart "+versioned+" ENGINE = "+martEngine, "")
	l.want("CREATE OR REPLACE TABLE mart_next AS mart", "")
	l.want("CREATE OR REPLACE TABLE "+batch+" "+versioned+" ENGINE = "+batchEngine, "")
	l.on(server, "INSERT INTO @.mart VALUES (1, 'old', 1, 0), (2, 'old', 1, 0), (3, 'old', 1, 0)")
	l.on(server, "INSERT INTO @."+batch+" VALUES (1, 'new', 2, 0), (2, '', 2, 1)")
}

func TestDbtsBatchLeavesNoOldRowOfADeletedKey(t *testing.T) {
	const batch = "mart__dbt_new_data"
	l := newLab(t, martRules)
	for _, engine := range []string{plainEngine, "ReplacingMergeTree(v, gone) ORDER BY (s, k)"} {
		for _, step := range firstSteps {
			l.fillMart(engine, batch, engine)
			target := strings.Fields(step)[2]
			l.want(fmt.Sprintf(step, batch), "")
			l.want("INSERT INTO "+target+" SELECT k, s, v, gone FROM "+batch, "")
			l.want("SELECT k, s FROM "+target+" ORDER BY k", updatedMart)
		}
	}
}

func TestAnotherBatchIsRefusedUnlessItsLiveRowsAreMeant(t *testing.T) {
	l := newLab(t, martRules)
	for _, engine := range []string{plainEngine, "ReplacingMergeTree(v) ORDER BY k", "ReplacingMergeTree(v, gone) ORDER BY k"} {
		l.fillMart(plainEngine, "mart_batch", engine)
		l.want("ALTER TABLE mart_batch ADD COLUMN loaded DateTime", "")
		l.want("CREATE OR REPLACE VIEW changes AS SELECT k FROM mart_batch", "")
		for _, step := range firstSteps {
			l.wantRefusal(fmt.Sprintf(step, "mart_batch"), "@.mart_batch", "batch of changes")
			l.wantRefusal(fmt.Sprintf(step, "changes"), "@.mart_batch", "batch of changes")
		}
		l.want("DELETE FROM mart WHERE k IN (SELECT k FROM mart_batch WHERE gone = 0)", "")
		l.want("SELECT k FROM mart ORDER BY k", "(2),(3)")
	}
}

func TestAWriteThatKeepsTheLiveKeysOfABatchIsServed(t *testing.T) {
	l := newLab(t, martRules)
	l.fillMart(plainEngine, "mart_batch", plainEngine)
	l.want("INSERT INTO mart_next SELECT * FROM mart WHERE k IN (SELECT k FROM mart_batch)", "")
	l.want("SELECT k FROM mart_next", "(1)")
	l.want("DELETE FROM mart WHERE k NOT IN (SELECT k FROM mart_batch)", "")
	l.want("SELECT k FROM mart", "(1)")
}
