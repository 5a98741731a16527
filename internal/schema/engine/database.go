package engine

// Database is a database engine.
type Database struct {
	// External tables are described by another system, so listing their columns can be slow or fail.
	External bool
	// SpreadsDDL runs each CREATE and ALTER on every replica, and takes no ON CLUSTER.
	SpreadsDDL bool
}

// OfDatabase takes a name as system.databases has it.
func OfDatabase(name string) Database { return databases[name] }

var databases = byName(map[string]Database{
	"Atomic Ordinary Memory Lazy Dictionary Backup Overlay MaterializedPostgreSQL MaterializedMySQL": {},
	"Replicated Shared": {SpreadsDDL: true},
	"MySQL PostgreSQL SQLite DataLakeCatalog Iceberg S3 HDFS Filesystem URL Remote RemoteSecure": {External: true},
})
