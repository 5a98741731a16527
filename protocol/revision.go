package protocol

// The revisions at which the wire format changed, from the server's
// src/Core/ProtocolDefines.h. Those below MinRevision always apply.
const (
	// MinRevision is the first to send settings as text. Before it, a Query
	// cannot be read without knowing the type of every setting.
	MinRevision = 54429

	revisionInterserverSecret   = 54441
	revisionOpenTelemetry       = 54442
	revisionForwardedFor        = 54443
	revisionReferer             = 54447
	revisionDistributedDepth    = 54448
	revisionQueryStartTime      = 54449
	revisionParallelReplicas    = 54453
	revisionCustomSerialization = 54454
	revisionAddendum            = 54458
	revisionParameters          = 54459
	revisionElapsedInProgress   = 54460

	// MaxRevision is the newest that this package speaks. Later ones add column
	// encodings; at this one the server expands them.
	MaxRevision = 54460
)

// Format is what the encoding of a query's packets depends on.
type Format struct {
	Revision   uint64
	Compressed bool
}
