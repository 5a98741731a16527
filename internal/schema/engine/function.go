package engine

import "strings"

// Function says where a table function's rows come from. It reports false for a
// name that is no known function, which may also be that of a parameterized view.
// The caller still sees to a SELECT among any function's arguments.
func Function(name string) (source Source, known bool) {
	if source, known = functions[name]; known {
		return source, true
	}
	source, known = anyCaseFunctions[strings.ToLower(name)]
	return source, known
}

var functions = byName(map[string]Source{
	"view viewIfPermitted viewExplain": Query,
	"merge":                            Children,
	"cluster":                          Target,
	"clusterAllReplicas":               AllReplicas,
	"remote remoteSecure":              OtherServer,
	"loop":                             Repeated,
	"dictionary":                       Loaded,

	"numbers numbers_mt zeros zeros_mt primes generateSeries generate_series": Generated,
	"generateRandom fuzzJSON fuzzQuery null input":                            Generated,

	"mergeTreeIndex mergeTreeTextIndex mergeTreeAnalyzeIndexes mergeTreeAnalyzeIndexesUUID mergeTreeParts": Metadata,
	"mergeTreeCodecBlockCounts": Metadata,

	// A projection holds every stored row, and a TimeSeries table's inner tables collapse.
	"eval mergeTreeProjection prometheusQuery prometheusQueryRange":                                                 Opaque,
	"timeSeriesData timeSeriesSamples timeSeriesTags timeSeriesMetrics timeSeriesMetricFamilies timeSeriesSelector": Opaque,

	"file fileCluster filesystem url urlCluster executable hdfs hdfsCluster hive arrowFlight arrowflight": External,
	"s3 s3Cluster gcs oss cosn azureBlobStorage azureBlobStorageCluster":                                  External,
	"mysql postgresql sqlite mongodb redis jdbc odbc ytsaurus bigquery arrowstream python":                External,
	"iceberg icebergS3 icebergAzure icebergHDFS icebergLocal hudi hudiCluster":                            External,
	"icebergCluster icebergS3Cluster icebergAzureCluster icebergHDFSCluster icebergLocalCluster":          External,
	"deltaLake deltaLakeS3 deltaLakeAzure deltaLakeLocal":                                                 External,
	"deltaLakeCluster deltaLakeS3Cluster deltaLakeAzureCluster":                                           External,
	"paimon paimonS3 paimonAzure paimonHDFS paimonLocal":                                                  External,
	"paimonCluster paimonS3Cluster paimonAzureCluster paimonHDFSCluster":                                  External,
})

// anyCaseFunctions are those that the server takes in upper and lower case.
var anyCaseFunctions = byName(map[string]Source{"values sqlstandardvalues format": Generated})
