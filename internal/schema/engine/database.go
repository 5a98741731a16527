package engine

import "strings"

// Database is a database engine.
type Database struct {
	// External tables are described by another system, so listing their columns can be slow or fail.
	External bool
	// SpreadsDDL runs each CREATE and ALTER on every replica, and takes no ON CLUSTER.
	SpreadsDDL bool
}

// OfDatabase takes a name as system.databases has it.
func OfDatabase(name string) Database { return databases[name] }

// ExternalDatabases lists the engines that are [Database.External].
func ExternalDatabases() []string { return strings.Fields(external) }

const external = "MySQL PostgreSQL SQLite DataLakeCatalog Iceberg S3 HDFS Filesystem URL Remote RemoteSecure"

var databases = byName(map[string]Database{
	"Atomic Ordinary Memory Lazy Dictionary Backup Overlay MaterializedPostgreSQL MaterializedMySQL": {},
	"Replicated Shared": {SpreadsDDL: true},
	external:            {External: true},
})
