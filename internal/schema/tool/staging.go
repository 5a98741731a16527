package tool

import (
	"regexp"
	"strings"

	"chproxy-dedup/internal/schema"
)

// A loader collects a batch of changes in a staging table, deletes the batch's keys from the real table, and
// inserts the rows that are to stay. If a step did not see the batch's deleted rows, their keys would stay too.

var (
	// dbtBatch is where dbt collects the changes to an incremental model.
	dbtBatch = regexp.MustCompile(`__dbt_(distributed_)?new_data`)
	// dlt names a table dataset___table, and its staging dataset is dataset_staging. Both parts can be configured.
	dltStaging = regexp.MustCompile(`(?i)_staging___`)
	// dltKeyList is where dlt stores the rows to delete or to insert, before it merges a table that has nested ones.
	dltKeyList = regexp.MustCompile(`(?i)(___|staging).*_(delete|insert)_[a-z0-9]{6}$`)

	// own matches the other tables that tools keep for themselves, as database.table.
	own = regexp.MustCompile(`__dbt_(tmp|backup|view_tmp|exchange_test)|__snapshot_upsert$|` +
		`(\.|___)(_dlt_(loads|version|pipeline_state)|dlt_sentinel_table)$|^airbyte_internal\.|\._airbyte_(raw|tmp)_|\._peerdb_raw_`)
)

func writtenByDLT(table *schema.Table) bool {
	return table.Declares("_dlt_id") || table.Declares("_dlt_load_id")
}

// IsStaging reports whether a loader collects a batch of changes in the table.
func IsStaging(table *schema.Table) bool {
	name := table.Name.Table
	return dbtBatch.MatchString(name) || dltStaging.MatchString(name) || writtenByDLT(table) && dltKeyList.MatchString(name)
}

// ModelOf returns the dbt model that a table is built for, such as orders for orders__dbt_tmp.
func ModelOf(name schema.Name) (schema.Name, bool) {
	model, _, found := strings.Cut(name.Table, "__dbt_")
	return schema.Name{Database: name.Database, Table: model}, found
}

// IsOwn reports whether a tool keeps the table for its own work, so that nobody reads it for an answer.
func IsOwn(table *schema.Table) bool { return IsStaging(table) || own.MatchString(table.Name.String()) }

// IsLoadStep reports whether a statement that reads one table and writes another is a loader's own.
// The loader then deals with the deleted rows itself, and must see them.
func IsLoadStep(read *schema.Table, written schema.Name) bool {
	name := read.Name.Table
	switch {
	case written == (schema.Name{}):
		return false
	case dbtBatch.MatchString(name):
		return true
	case written.Database != read.Name.Database:
		return false
	case dltKeyList.MatchString(written.Table):
		return writtenByDLT(read) || dltStaging.MatchString(name)
	}
	// A dataset may itself be called staging, so the written table must be the one that is staged.
	dataset, table, _ := strings.Cut(name, "___")
	_, target, inDataset := strings.Cut(written.Table, "___")
	if !inDataset {
		target = written.Table
	}
	staged := dltStaging.MatchString(name) || writtenByDLT(read) && strings.Contains(strings.ToLower(dataset), "staging")
	return staged && written != read.Name && (target == table || strings.HasPrefix(target, table+"__"))
}
